"""The workspace tools and the isolated sandbox on large inputs."""

import json
import subprocess
from functools import partial

from tests.benchmarks import report
from tests.benchmarks.server import Model, call, say
from tests.benchmarks.timing import take_turns, timed, timed_flue, write

ROUNDS = 5
GIT = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "gc.auto=0"]
RG = ["rg", "--hidden", "--glob=!.git"]
SEARCHES = (
    ("grep", "value_4999$", ["-n", "value_4999$"]),
    ("glob", "**/f1234*.py", ["--files", "-g", "**/f1234*.py"]),
    ("glob", "**/m77/*.py", ["--files", "-g", "**/m77/*.py"]),
)


def make_checkout(folder, tracked, ignored=0):
    """A git repository with that many committed files, and that many in `node_modules`."""
    for number in range(tracked):
        source = f"def function():\n    return value_{number % 5000}\n"
        write(folder / f"src/p{number // 500}/m{number // 20}/f{number}.py", source)
    for number in range(ignored):
        write(folder / f"node_modules/p{number // 400}/m{number // 10}/{number % 10}.js", "")
    write(folder / ".gitignore", "node_modules\n")
    for arguments in (["init", "-q"], ["add", "-A"], ["commit", "-qm", "First"]):
        subprocess.run([*GIT, *arguments], cwd=folder, check=True)
    return folder


def code(folder, model, calls, *flags):
    model.script([*map(call, calls), say("done")])
    return timed_flue(folder, model, "code", "-m", "go", *flags)


def one_call(folder, model, tool, **arguments):
    """The timing of a run with one call, in which the seconds are those of the call alone."""
    timing = code(folder, model, [(tool, arguments)], "-d", "event-stream")
    (finished,) = (event for event in map(json.loads, timing.output.splitlines()) if event["type"] == "tool_finished")
    assert not finished["result"].get("isError"), finished
    return timing._replace(seconds=finished["seconds"])


def survey(scratch):
    model = Model()
    report.table("Large checkouts, in seconds", ["Case", "Measured", "Baseline", "Ratio"], _rows(scratch, model))

    folder = make_checkout(scratch / "gigabyte", tracked=1)
    with (folder / "big.txt").open("wb") as file:
        file.writelines((b"x" * 63 + b"\n") * 2**14 for _ in range(1024))
    timings = {
        "Reading its start": one_call(folder, model, "read", path="big.txt"),
        "Reading its end": one_call(folder, model, "read", path="big.txt", offset=2**24),
        "A command that prints it": one_call(folder, model, "bash", command="cat big.txt"),
    }
    report.costs("A file of 1 GB", timings)


def _rows(scratch, model):
    def row(title, measured, baseline):
        ours, theirs = (timing.seconds for timing in take_turns({0: measured, 1: baseline}, ROUNDS).values())
        return [title, f"{ours:.3f}", f"{theirs:.3f}", report.ratio(ours / theirs)]

    checkouts = {
        "ignored": make_checkout(scratch / "ignored", tracked=500, ignored=60_000),
        "tracked": make_checkout(scratch / "tracked", tracked=60_000),
    }
    for kind, folder in checkouts.items():
        for count in (1, 50):
            run = partial(code, folder, model, [("bash", {"command": f"echo {n}"}) for n in range(count)], "--sandbox")
            title = f"{count} commands among 60,000 {kind} files, isolated against local"
            yield row(title, partial(run, "isolated"), partial(run, "local"))
    folder = checkouts["tracked"]
    for tool, pattern, flags in SEARCHES:
        ours = partial(one_call, folder, model, tool, pattern=pattern)
        yield row(f"`{tool} {pattern}` against `rg`", ours, partial(timed, [*RG, *flags, "."], folder))
