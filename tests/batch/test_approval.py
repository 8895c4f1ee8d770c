import os
import pty

import pytest

from tests.support.batch import batch, by_line, jsonl, outcomes
from tests.support.command import answer, finish

LINES = jsonl("/send {}", "/erase {}", "/look {}")


@pytest.fixture(autouse=True)
def clerk(project):
    project.env["FLUE_MODEL"] = "flue/echo"
    project.agent("""
        @agent
        def clerk():
            use_tool(tool(name="send")(lambda: "sent"))
            use_tool(tool(name="erase")(lambda: "erased"))
            use_tool(tool(name="look", read_only=True)(lambda: "seen"))
    """)


def denied(run):
    return [[call["tool"] for call in envelope.get("denied", [])] for envelope in by_line(run).values()]


def test_the_policy_holds_for_each_line(project):
    run = batch(project, LINES, "--approval", "deny", "--allow-tool", "se*", "--deny-tool", "look")
    assert (outcomes(run)[0], denied(run)) == ("sent", [[], ["erase"], ["look"]])


def test_with_nobody_to_ask_only_the_lines_that_need_approval_fail(project):
    run = batch(project, LINES, "--approval", "ask", "--allow-tool", "send")
    assert (run.status, outcomes(run)) == (1, ["sent", "approval_unavailable", "seen"])


def test_questions_come_one_at_a_time_and_always_holds_for_one_line(project):
    project.write("in.jsonl", jsonl("/send {}", "/send {}"))
    screen, terminal = pty.openpty()
    flags = ("--input", "in.jsonl", "--approval", "ask", "--concurrency", "2")
    process = project.start("batch", "agent.py", *flags, stdin=terminal)
    for letter in "an":
        assert answer(screen, letter).count("Allow send?") == 1
    assert sorted(denied(finish(process))) == [[], ["send"]]
    os.close(screen)
    os.close(terminal)
