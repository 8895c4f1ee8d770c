"""What MCP and `flue acp` cost: `python -m tests.benchmarks.protocols`."""

import asyncio
import statistics
import tempfile
import time
from pathlib import Path

from tests.acp.server.support import process_editor
from tests.mcp.support import SERVER
from tests.support.command import Project
from tests.support.model import ScriptedServer, call, say

REPEATS = 5


def report(name, seconds):
    print(f"{name:<48}{statistics.median(seconds) * 1000:8.0f} ms")


def time_runs(name, project, model, servers, *replies):
    hooks = "".join(f"\n    use_mcp_connection('s{number}', command={SERVER!r})" for number in range(servers))
    project.agent(f"@agent\ndef helper():{hooks}\n    return 'Go.'\n")
    seconds = []
    for _ in range(REPEATS):
        model.script(*replies, say("done"))
        started = time.perf_counter()
        assert project.run("--quiet").reply == "done"
        seconds.append(time.perf_counter() - started)
    report(name, seconds)


async def time_editor(project, model):
    project.agent()
    seconds = {"acp: start to first session": [], "acp: a prompt": [], "acp: a prompt of 20,000 deltas": []}
    for _ in range(REPEATS):
        started = time.perf_counter()
        model.script(say("warm"), say("done"), say(*["word "] * 20_000))
        async with process_editor(project, "agent.py") as editor:
            await editor.open()
            spent = [time.perf_counter() - started]
            await editor.say("warm up")
            for _ in range(2):
                started = time.perf_counter()
                await editor.say("go")
                spent.append(time.perf_counter() - started)
        for figures, value in zip(seconds.values(), spent, strict=True):
            figures.append(value)
    for name, figures in seconds.items():
        report(name, figures)


def main():
    with tempfile.TemporaryDirectory() as folder, ScriptedServer(keep=False) as model:
        project = Project(Path(folder), folder, model.url)
        time_runs("run: no MCP server", project, model, 0)
        time_runs("run: 1 MCP server", project, model, 1)
        time_runs("run: 8 MCP servers", project, model, 8)
        time_runs("run: 1,000 MCP calls", project, model, 1, call(*[("mcp__s0__big", {"size": 10})] * 1000))
        time_runs("run: an MCP result of 50 MB", project, model, 1, call(("mcp__s0__big", {"size": 50 * 2**20})))
        asyncio.run(time_editor(project, model))


if __name__ == "__main__":
    main()
