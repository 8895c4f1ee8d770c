"""Input with no end is refused at its limit, by a process that could not hold much more."""

import itertools
import resource
import sys

import pytest

from tests.support.model import Reply, chunk

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the memory cap")


def cap_memory(size=2**29):
    resource.setrlimit(resource.RLIMIT_DATA, (size, size))


@pytest.mark.parametrize(
    ("flags", "type"),
    [
        (["-m", "-"], "usage_error"),
        (["--data", "@/dev/zero"], "usage_error"),
        (["--schema", "/dev/zero"], "usage_error"),
        (["--env", "/dev/zero"], "config_invalid"),
        (["--attach-file", "/dev/zero"], "invalid_request"),
        (["--attach-image", "/dev/zero"], "invalid_request"),
    ],
)
def test_an_endless_file(project, flags, type):
    with open("/dev/zero") as zeros:
        assert "over the limit" in project.run(*flags, stdin=zeros, preexec_fn=cap_memory).error(type, "error")


@pytest.mark.parametrize("piece", [b"x" * 2**16, b"data: %b\n" % (b"x" * 1000) * 64], ids=["one line", "many lines"])
def test_an_endless_stream_event(project, model, piece):
    model.script(lambda request: Reply(itertools.cycle([piece, 0])))
    assert "over 32 MB" in project.run(preexec_fn=cap_memory).error("provider_error", "failed")


def test_an_endless_stream_does_not_pile_up_while_the_event_loop_is_blocked(project, model):
    project.agent("""
        @agent
        def a():
            @use_agent_start
            async def block_soon():
                asyncio.get_running_loop().call_later(0.2, time.sleep, 2)
    """)
    model.script(lambda request: Reply(itertools.chain([chunk(content="x"), 0.5], itertools.cycle([b"x" * 2**20, 0]))))
    assert "over 32 MB" in project.run(preexec_fn=cap_memory).error("provider_error", "failed")


def test_a_batch_line_that_is_larger_than_the_memory(project):
    memory = 2**27
    with project.write("lines.jsonl", b"").open("wb") as lines:
        lines.seek(memory + 1)  # a hole, which takes no room on disk
        lines.write(b'\n{"message": "hi"}\n')
    first, second = project.flue(
        "batch", "agent.py", "--input", "lines.jsonl", preexec_fn=lambda: cap_memory(memory)
    ).lines
    assert "over the limit" in first["error"]["message"] and second["message"] == "done"
