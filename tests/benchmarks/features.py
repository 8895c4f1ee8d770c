"""The features of agent files, each at its usual size and at ten times that."""

import shutil
from functools import partial
from pathlib import Path

from tests.benchmarks import report
from tests.benchmarks.server import Model, additions, call, say
from tests.benchmarks.timing import new_id, take_turns, timed_flue

AGENTS = Path(__file__).with_name("feature_agents.py")


class Bench:
    """Runs the agents of feature_agents.py."""

    def __init__(self, scratch):
        self.model = Model()
        self.folder = scratch / "project"
        self.folder.mkdir()
        shutil.copy(AGENTS, self.folder / "agents.py")

    def flue(self, *arguments):
        return timed_flue(self.folder, self.model, *arguments)

    def run(self, name, replies, *flags, message="go"):
        self.model.script(replies)
        timing = self.flue("run", "agents.py", "--name", name, "-m", message, "--max-turns", "99999", *flags)
        assert not self.model.unserved
        return timing


def compare_nested_tools(scratch):
    bench = Bench(scratch)
    runs = {name: partial(bench.run, name, additions(100)) for name in ("constrained_tools", "plain_tools")}
    constrained, plain = (timing.cpu_seconds for timing in take_turns(runs, rounds=3).values())
    title = "30 nested tools with `Field(...)` against plain ones, CPU seconds"
    row = [title, f"{constrained:.2f}", f"{plain:.2f}", *report.at_most(constrained / plain, 2)]
    report.table("Tools", ["Case", "Measured", "Baseline", "Ratio", *report.BAR_COLUMNS], [row])


def survey(scratch):
    bench = Bench(scratch)

    def turns(name, *flags):
        return lambda size: bench.run(name, additions(size), *flags)

    def workflow(name):
        return lambda size: bench.run(name, [say("done")] * size, message=str(size))

    def runs_in_a_tool(size):
        *calls, reply = additions(size)
        return bench.run("with_nested_runs", [*(step for turn in calls for step in (turn, reply)), reply])

    def subagents(size):
        tasks = call(*[("task", {"agent": "plain", "prompt": "Go."})] * size)
        return bench.run("with_subagent", [tasks, *[say("done")] * (size + 1)])

    def approve(size):
        id = new_id()
        bench.model.script([call(*(("add", {"a": number, "b": 1}) for number in range(size))), say("done")])
        command = ("run", "agents.py", "--name", "plain", "--id", id, "--approval", "ask")
        timed_flue(bench.folder, bench.model, *command, "-m", "go", status=1)
        return bench.flue(*command, "--approve", "all")

    def replay(size):
        recording = f"{new_id()}.jsonl"
        bench.run("plain", additions(size), "--record", recording)
        return bench.run("plain", [], "--replay", recording)

    def after_workflow(command, *flags):
        def measure(size):
            store = ("--db", f"{new_id()}.db")
            bench.run("fan_out", [say("done")] * size, "--id", "c", *store, message=str(size))
            return bench.flue(command, *flags, *store)

        return measure

    cases = {
        "Turns with one tool": (200, turns("plain")),
        "Turns with a tool hook and a model hook": (200, turns("with_hooks")),
        "Turns with `use_status` and state": (200, turns("with_status")),
        "Turns with a `Resource`": (200, turns("with_resource")),
        "Turns with an approval function": (200, turns("with_approval")),
        "Turns with `--audit`": (200, turns("plain", "--audit", "audit.jsonl")),
        "Turns with `--record`": (200, turns("plain", "--record", "recording.jsonl")),
        "Turns with `--replay`": (200, replay),
        "Pending calls, `--approve all`": (20, approve),
        "A workflow's runs, all at once": (100, workflow("fan_out")),
        "A workflow's runs, one by one": (100, workflow("in_order")),
        "A workflow's steps": (200, lambda size: bench.run("steps", [], message=str(size))),
        "Nested runs in a tool": (100, runs_in_a_tool),
        "Tasks for a subagent in one turn": (20, subagents),
        "`show` of a workflow's runs": (100, after_workflow("show", "c")),
        "`show --html` of a workflow's runs": (100, after_workflow("show", "c", "--html", "page.html")),
        "`list` after a workflow's runs": (100, after_workflow("list")),
    }
    report.scaling("Features", cases)
