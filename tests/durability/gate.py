"""An agent whose tool stands still until the test lets it go."""

import json

from tests.support.command import wait_until
from tests.support.model import call, say

GATED = """
    @agent
    def gated():
        @use_tool
        def hold(fork: bool = False) -> str:
            if fork and not (child := os.fork()):
                while not os.path.exists("go"):
                    time.sleep(0.01)
                os._exit(0)
            pathlib.Path("held").touch()
            while not os.path.exists("go"):
                time.sleep(0.01)
            return "let go"
"""


def start_holder(project, model, *flags, **arguments):
    """A run that is inside its tool, and owns the conversation `c`."""
    project.agent(GATED)
    model.script(call(("hold", arguments)), say("done"))
    holder = project.start_run("--id", "c", *flags, message="first")
    wait_until((project.root / "held").exists)
    return holder


def start_waiter(project, *flags):
    """A run of `c` that has said that it waits."""
    waiter = project.start("run", "agent.py", "-m", "second", "--id", "c", "-d", "event-stream", *flags, bufsize=0)
    assert json.loads(waiter.stdout.readline())["type"] == "waiting"
    return waiter


def let_go(project):
    project.write("go", "")
