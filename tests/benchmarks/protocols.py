"""What MCP servers add to a run, and what flue adds on either side of ACP."""

import json
import shlex
import subprocess
import time
from functools import partial

from tests.acp.client import scripting
from tests.benchmarks import installs, report
from tests.benchmarks.server import Model, call, say, words
from tests.benchmarks.timing import new_id, take_turns, timed, timed_flue, write
from tests.mcp.support import SERVER
from tests.support.command import Project

ROUNDS = 5
LINES = 40
SLOW_SERVER = ["sh", "-c", 'sleep 1; exec "$@"', "sh", *SERVER]
MCP_AGENT = """
from flue import agent, use_mcp_connection

@agent
def helper():
    for number in range({servers}):
        use_mcp_connection(f"s{{number}}", command={command!r}, shared={shared})
"""


def survey_mcp(scratch):
    model = Model()
    folder = scratch / "project"
    lines = write(folder / "in.jsonl", '{"message": "hi"}\n' * LINES)

    def agent(servers=1, command=SERVER, shared=False):
        return write(folder / f"{new_id()}.py", MCP_AGENT.format(servers=servers, command=command, shared=shared))

    def run(file, *turns):
        model.script([*turns, say("done")])
        return timed_flue(folder, model, "run", file, "-m", "hi", "--quiet")

    def batch(file):
        model.always(say("done"))
        return timed_flue(folder, model, "batch", file, "--input", lines)

    cases = {
        "No server": partial(run, agent(servers=0)),
        "Importing the SDK alone": partial(timed, [installs.PYTHON, "-c", "import mcp, os; os._exit(0)"], folder),
        "One server": partial(run, agent()),
        "Eight servers": partial(run, agent(servers=8)),
        "A server that starts in 1 s": partial(run, agent(command=SLOW_SERVER)),
        "1,000 calls": partial(run, agent(), call(*[("mcp__s0__big", {"size": 10})] * 1000)),
        "A result of 50 MB": partial(run, agent(), call(("mcp__s0__big", {"size": 50 * 2**20}))),
        f"{LINES} lines, each with a server": partial(batch, agent()),
        f"{LINES} lines that share a server": partial(batch, agent(shared=True)),
    }
    report.costs("MCP", take_turns(cases, ROUNDS))


def survey_acp(scratch):
    folder = scratch / "project"
    script = write(folder / "script.json", {"session/prompt": [scripting.say("at once")]})
    harness = [*scripting.FAKE, str(script)]
    requests = "".join(_request(method, {}) + "\n" for method in ("initialize", "session/new", "session/prompt"))
    programs = installs.ACPX.folder / "node_modules/.bin"

    def run(*command, input=""):
        timing = timed(command, folder, input=input)
        assert "at once" in timing.output
        return timing

    arguments = [f"--arg={argument}" for argument in harness[1:]]
    acpx = (programs / "node", programs / "acpx", "--agent", shlex.join(harness), "--approve-all")
    cases = {
        "The harness alone": partial(run, *harness, input=requests),
        "`flue delegate`": partial(run, installs.FLUE, "delegate", "--harness", harness[0], *arguments, "-m", "hi"),
        "`acpx exec`": partial(run, *acpx, "exec", "hi"),
    }
    report.costs("Delegating to a harness that answers at once", take_turns(cases, ROUNDS))
    report.table("`flue acp`", ["Step", "Seconds"], _editor_rows(folder))


def _editor_rows(folder):
    model = Model()
    model.script([say("done"), say("done"), words(20_000)])
    project = Project(folder, folder, model.url)
    command = [installs.FLUE, "acp", project.agent()]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    started = time.perf_counter()
    with subprocess.Popen(command, cwd=folder, env=project.env, text=True, **pipes) as server:

        def ask(method, **params):
            print(_request(method, params), file=server.stdin, flush=True)
            return next(message for message in map(json.loads, server.stdout) if "id" in message)["result"]

        ask("initialize", protocolVersion=1)
        session = ask("session/new", cwd=str(folder), mcpServers=[])["sessionId"]
        yield ["From the start to a session", f"{time.perf_counter() - started:.3f}"]
        for title in ("The first prompt", "A later prompt", "A reply of 20,000 deltas"):
            started = time.perf_counter()
            ask("session/prompt", sessionId=session, prompt=[{"type": "text", "text": "go"}])
            yield [title, f"{time.perf_counter() - started:.3f}"]


def _request(method, params):
    return json.dumps({"jsonrpc": "2.0", "id": new_id(), "method": method, "params": params})
