"""What stderr shows of a run."""

import fcntl
import os
import pty
import struct
import termios
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.cells import cell_len

from flue.display.activity import Activity
from flue.envelope import Envelope, Problem, Usage
from flue.events import Answered, Logged, Opened, Settled, TextDelta, ToolFinished, ToolStarted
from flue.messages import AssistantMessage, Tokens, ToolCall, ToolResult
from tests.support.model import call, say
from tests.support.workspace import bash, edit

WORKER = "@agent\ndef worker():\n    use_sandbox(local())\n"
END_OF_TURN = Answered(AssistantMessage(()), "end", Tokens(), 0)


def shown(*events, width=None):
    written = []
    activity = Activity(written.append, colour=False, width=width)
    for event in events:
        activity(event)
    return "".join(written).split("\n")[:-1]


def on_terminal(project, *flags, columns=80):
    """All that a terminal receives, if it is both stdout and stderr."""
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("HHHH", 24, columns, 0, 0))
    process = project.start("run", "agent.py", "-m", "hi", *flags, stdout=theirs, stderr=theirs, env={"NO_COLOR": "1"})
    os.close(theirs)
    seen = b""
    with suppress(OSError):
        while data := os.read(ours, 65536):
            seen += data
    os.close(ours)
    assert process.wait() == 0
    return seen.decode()


def test_an_edit_is_shown_as_a_diff(project, model):
    project.agent(WORKER)
    project.write("a.txt", "same\nold\n")
    model.script(call(edit("a.txt", "same\nold", "same\nnew")), say("done"))
    assert '● edit(path="a.txt")\n  ┊  same\n  ┊ -old\n  ┊ +new\n  ✓ edit' in project.run().stderr


def test_a_command_shows_the_end_of_its_output(project, model):
    project.agent(WORKER)
    model.script(call(bash(r"seq 100; printf '10%%\r100%%\n'; exit 1")), say("done"))
    stderr = project.run().stderr
    assert "  ┊ …\n  ┊ 98\n  ┊ 99\n  ┊ 100\n  ┊ 100%\n  ┊ [exit code 1]\n  ✗ bash" in stderr
    assert stderr.endswith(" · 1 tool error\n")


def test_a_long_command_gives_a_sign_of_life(project, model):
    project.agent(WORKER)
    project.tune("flue.workspace.tools.toolbox", _FIRST_SIGNS_OF_LIFE=(0.1,))
    model.script(call(bash("sleep 0.3")), say("done"))
    assert "· still running after 0.1 s\n" in project.run().stderr


def test_a_result_that_was_cut_is_pointed_out():
    lines = shown(ToolFinished(ToolResult("1", "rows", "start"), whole="x" * 60_000))
    assert lines[-1] == "  · the result has 60,000 bytes, and was cut for the model"


@pytest.mark.parametrize("columns", [80, 0])
def test_a_terminal_shows_the_reply_once(project, model, columns):
    model.script(say("The ", "answer."))
    assert on_terminal(project, columns=columns).count("The answer.") == 1


def test_a_terminal_gets_a_reply_that_was_not_streamed(project, model):
    model.script(say("The answer."))
    project.run("--id", "c", "--key", "k")
    again = on_terminal(project, "--id", "c", "--key", "k")
    assert again.endswith("\r\n\r\nThe answer.\r\n")
    assert again.count("key") == 1


def test_no_line_is_wider_than_the_terminal():
    long = "a few words 界界界 " * 20
    problem = Problem(long, "provider_error")
    lines = shown(
        Opened("support", "0" * 26, "uid", "sub", True, "anthropic/claude-sonnet-4-6", ".flue_cache/run.db", 1),
        ToolStarted(ToolCall("1", "edit", f'{{"path": "{long}", "old_text": "a", "new_text": "\\t{long}"}}')),
        Logged(long, parent="1"),
        TextDelta(long, parent="1"),
        ToolFinished(ToolResult("1", "edit", long)),
        ToolFinished(ToolResult("2", "bash", f"{long}\n{long}")),
        Settled(Envelope(id="0" * 26, outcome="failed", error=problem, usage=Usage(10**6, 10**5, 10**5)), {}, 9),
        width=80,
    )
    assert [line for line in lines if cell_len(line) > 80] == []


@given(st.lists(st.text("ab界", min_size=1, max_size=12), min_size=1), st.integers(1, 9))
def test_streamed_text_is_wrapped_between_words(words, size):
    text = " ".join(words)
    deltas = [TextDelta(text[start : start + size]) for start in range(0, len(text), size)]
    lines = shown(*deltas, END_OF_TURN, width=30)
    assert max(map(cell_len, lines)) <= 30
    assert [word for line in lines for word in line.removeprefix("│").split()] == words


def test_a_link_is_never_broken():
    link = "https://example.com/" + "x" * 200
    assert shown(Logged(f"open {link}"), width=80)[-1] == f"┊ {link}"


@pytest.mark.parametrize(("changes", "advised"), [(1, False), (3, True)])
def test_changing_instructions_are_named_with_the_cure(project, model, changes, advised):
    project.agent("""
        @agent
        def counter():
            count, set_count = use_persistent_state("count", 0)
            use_tool(tool(name="step")(lambda: set_count(count + 1)))
            return f"The count is {count}."
    """)
    model.script(*[call("step")] * changes, say("done"))
    closing = project.run().stderr.splitlines()[-1]
    assert ("missed the provider's cache" in closing and "use_status" in closing) == advised
