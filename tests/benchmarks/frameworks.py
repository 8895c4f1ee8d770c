"""flue beside five frameworks. Each has one tool and a store, streams, and must print the right reply."""

import shutil
from functools import partial

from tests.benchmarks import installs, report
from tests.benchmarks.server import Model, additions, say, words
from tests.benchmarks.timing import AGENTS, lead, new_id, race, timed, write
from tests.support import wire

PEERS = (installs.FLUE_JS, installs.LLM, installs.AGNO, installs.OPENAI_AGENTS, installs.PYDANTIC_AI)
DELTAS = 20_000
TURNS = 200
SHORT_ROUNDS = 9
LONG_ROUNDS = 3


def flue(folder, id, continuing):
    return [installs.FLUE, "run", "flue_agent.py", "-m", "go", "--id", id]


def flue_js(folder, id, continuing):
    return ["node_modules/.bin/node", "node_modules/.bin/flue", "run", "flue_js_agent.ts", "-m", "go", "--id", id]


def llm(folder, id, continuing):
    tools = ["--continue"] if continuing else ["--functions", (folder / "bench_tools.py").read_text()]
    return [installs.LLM.folder / "bin/llm", "-m", "scripted", "-s", "Answer briefly.", "--cl", "0", *tools, "go"]


def script(install, file):
    return lambda folder, id, continuing: [install.folder / "bin/python", file, id]


COMMANDS = {
    "flue": flue,
    "Flue (Node)": flue_js,
    "llm": llm,
    "Agno": script(installs.AGNO, "agno_agent.py"),
    "OpenAI Agents": script(installs.OPENAI_AGENTS, "openai_agents_agent.py"),
    "Pydantic AI": script(installs.PYDANTIC_AI, "pydantic_ai_agent.py"),
}


class Contender:
    def __init__(self, command, folder, model):
        self._command = command
        self._folder = shutil.copytree(AGENTS, folder, dirs_exist_ok=True)
        self._model = model
        self._id = None
        models = [{"model_id": "scripted", "model_name": "scripted", "api_base": model.url, "supports_tools": True}]
        write(folder / "extra-openai-models.yaml", models)  # for llm

    def run(self, replies, expected, continuing):
        """Answer one message, in the conversation of the last run if `continuing`."""
        if not continuing:
            self._id = new_id()
        self._model.script(replies)
        env = {"BENCH_MODEL": "scripted", "BENCH_URL": self._model.url, "LLM_USER_PATH": self._folder}
        env |= wire.environment("openai-chat", self._model.url)
        timing = timed(self._command(self._folder, self._id, continuing), self._folder, env)
        assert timing.output.split() == expected and not self._model.unserved, f"it printed {timing.output[:200]!r}"
        return timing


def compare(scratch):
    head = ["Workload", *COMMANDS, "Lead", *report.BAR_COLUMNS]
    report.table("Beside the frameworks, in seconds", head, _rows(scratch))


def _rows(scratch):
    model = Model()
    folders = {name: scratch / str(number) for number, name in enumerate(COMMANDS)}
    # Flue for Node must run beside its packages, where it also keeps its store.
    folders["Flue (Node)"] = installs.FLUE_JS.folder
    shutil.rmtree(installs.FLUE_JS.folder / "node_modules/.cache/flue", ignore_errors=True)
    contenders = {name: Contender(command, folders[name], model) for name, command in COMMANDS.items()}

    def measure(rounds, replies, expected=("done",), continuing=False):
        runs = {name: partial(one.run, replies, list(expected), continuing) for name, one in contenders.items()}
        return race(runs, rounds)

    def row(workload, timings, bar):
        return [f"`{workload}`", *report.figures(timings, COMMANDS), *report.at_least(lead(timings), bar)]

    measure(1, [say("done")])  # which makes the stores, and brings the programs into memory
    cold = measure(SHORT_ROUNDS, [say("done")])
    yield row("cold", cold, 7)
    yield row("loop", measure(LONG_ROUNDS, additions(TURNS)), 7)
    yield row("resume", measure(SHORT_ROUNDS, [say("done")], continuing=True), 7)
    yield row("stream", measure(LONG_ROUNDS, [words(DELTAS)], ["word"] * DELTAS), 8)
    megabytes = report.figures(cold, COMMANDS, "megabytes", digits=0)
    yield ["MB at the peak of `cold`", *megabytes, *report.at_most(cold["flue"].megabytes, 32, " MB")]
