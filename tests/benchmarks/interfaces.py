"""Every way of calling flue, at its usual size and at ten times that."""

import os
import pty
import shutil
import threading
from contextlib import suppress
from functools import partial

from tests.benchmarks import installs, report
from tests.benchmarks.batch import run_batch
from tests.benchmarks.server import Model, additions, say, words
from tests.benchmarks.timing import AGENTS, new_id, take_turns, timed, timed_flue, write
from tests.support import wire

TURNS = 200
DELTAS = 20_000
ONE_TOOL = 'def tool_{0}(path: str, depth: int = 1, tags: list[str] | None = None) -> str:\n    """Tool {0}."""\n'


def survey(scratch):
    model = Model()
    project = shutil.copytree(AGENTS, scratch / "project")
    flue = partial(timed_flue, project, model)

    def run(replies, *flags, folder=project, **options):
        model.script(replies)
        return timed_flue(folder, model, "run", "flue_agent.py", "-m", "go", "--max-turns", "9999", *flags, **options)

    def library(turns):
        model.script(additions(turns))
        return timed([installs.PYTHON, "flue_agent.py", new_id()], project, wire.environment("openai-chat", model.url))

    def stream(*flags, protocol="openai-chat"):
        return DELTAS, lambda size: run([words(size, protocol)], *flags, protocol=protocol)

    def loop(*flags, protocol="openai-chat"):
        return TURNS, lambda size: run(additions(size, protocol), *flags, protocol=protocol)

    def conversation_of(turns):
        id = new_id()
        run(additions(turns), "--id", id)
        return id

    def with_tools(source):
        folder = shutil.copytree(AGENTS, scratch / new_id())
        write(folder / "bench_tools.py", f"{source}\ntools = [item for item in globals().values() if callable(item)]")
        return run(additions(20), folder=folder)

    def many_tools(count):
        return with_tools("".join(map(ONE_TOOL.format, range(count))) + "def add(a: int, b: int): return a + b")

    def large_results(lines):
        return with_tools(f"def add(a: int, b: int): return 'a line\\n' * {lines}")

    def batch(lines):
        model.always(say("done"))
        return run_batch(project, model, lines, 8)

    def on_a_terminal(replies):
        screen, terminal = pty.openpty()
        threading.Thread(target=_drain, args=[screen], daemon=True).start()
        try:
            return run(replies, stderr=terminal, env={"TERM": "xterm"})
        finally:
            os.close(terminal)

    stores = {"SQLite file": [], "no store": ["--no-store"], "`sqlite://` URL": ["--db", "sqlite:///url.db"]}
    if postgres := os.environ.get("FLUE_TEST_POSTGRES"):
        stores["PostgreSQL"] = ["--db", postgres]
    starts = {"`--help`": partial(flue, "--help"), "`flue.run` in a script": partial(library, 0)}
    starts |= {f"`run`, {name}": partial(run, [say("done")], *flags) for name, flags in stores.items()}
    report.costs("One message", take_turns(starts, rounds=7))

    cases = {
        "`flue.run`, turns": (TURNS, library),
        "`batch`, lines": (100, batch),
        "Continuing, after turns": (TURNS, lambda size: run([say("done")], "--id", conversation_of(size))),
        "`show`, turns": (TURNS, lambda size: flue("show", conversation_of(size))),
        "`show --html`, turns": (TURNS, lambda size: flue("show", conversation_of(size), "--html", "page.html")),
        "Tools, over twenty turns": (50, many_tools),
        "Lines in each result, over twenty turns": (6000, large_results),
        "On a terminal, deltas": (DELTAS, lambda size: on_a_terminal([words(size)])),
        "On a terminal, turns": (TURNS, lambda size: on_a_terminal(additions(size))),
    }
    for protocol in wire.PROTOCOLS:
        cases[f"{protocol}, deltas"] = stream(protocol=protocol)
        cases[f"{protocol}, turns"] = loop(protocol=protocol)
    for display in ("json", "task", "record", "record-stream", "event-stream"):
        cases[f"`-d {display}`, deltas"] = stream("-d", display)
        cases[f"`-d {display}`, turns"] = loop("-d", display)
    for name, flags in stores.items():
        cases[f"{name}, turns"] = loop(*flags)
    report.scaling("Interfaces", cases)


def _drain(descriptor):
    with suppress(OSError):
        while os.read(descriptor, 2**16):
            pass
    os.close(descriptor)
