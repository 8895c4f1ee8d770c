"""One server for many runs."""

import json

import pytest

from tests.mcp.support import SERVER
from tests.support.command import is_running, wait_until
from tests.support.model import call, say

pytestmark = pytest.mark.slow  # each command spends a second importing the MCP SDK


@pytest.fixture
def batch(project, model):
    def reply(request):
        last = request["messages"][-1]
        return say(last["content"]) if last["role"] == "tool" else call(f"mcp__s__{last['content']}")

    def batch(tools, *flags, shared=True):
        """Each line calls the tool that it names. Gives the replies, and the servers' process ids."""
        project.agent(f"@agent\ndef helper():\n    use_mcp_connection('s', command={SERVER!r}, shared={shared})\n")
        model.script(reply)
        lines = "".join(json.dumps({"message": tool}) + "\n" for tool in tools)
        finished = project.flue("batch", "agent.py", *flags, input=lines)
        assert finished.status == 0, finished
        return [line["message"] for line in finished.lines], (project.root / "pids").read_text().split()

    return batch


@pytest.mark.parametrize(("shared", "servers"), [(True, 1), (False, 6)])
def test_the_lines_of_a_batch_share_a_server_only_if_asked_to(batch, shared, servers):
    replies, pids = batch(["environment"] * 6, "--concurrency", "3", shared=shared)
    assert all("cwd" in json.loads(reply) for reply in replies) and len(pids) == servers
    wait_until(lambda: not any(map(is_running, pids)), 5)


def test_a_shared_server_that_has_died_starts_again_for_the_next_line(batch):
    (first, second), pids = batch(["crash", "environment"], "--concurrency", "1")
    assert "the disk is on fire" in first and "cwd" in json.loads(second) and len(pids) == 2
