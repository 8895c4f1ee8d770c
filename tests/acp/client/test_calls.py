"""What is recorded of a harness's tool calls, and when they count as work."""

import pytest

from tests.acp.client.scripting import LEAVE, TOUCH, end, say, start, update


def events(fake, type):
    lines = fake.project.flue(*fake.arguments("-d", "event-stream")).lines
    return [line for line in lines if line.get("type") == type]


def progress(**fields):
    return update("tool_call_update", toolCallId="c1", **fields)


@pytest.mark.parametrize(
    "fields",
    [
        {"kind": "read"},
        {"kind": "search"},
        {"kind": "fetch"},
        {"kind": "other", "title": "glob"},
        {"kind": None, "title": "read_file a.py"},
    ],
)
def test_a_harness_that_only_reads_is_an_empty_run(fake, fields):
    fake.script(say("I will look first."), start(**fields), end(), *LEAVE)
    fake.delegate().error("empty_run", "failed")


@pytest.mark.parametrize("kind", ["edit", "execute", "other", "a kind of the future"])
def test_the_text_beside_the_last_changing_call_is_the_reply(fake, kind):
    fake.script(say("Looking."), start("c0", "read"), end("c0"), say("Fixing it."), start(kind=kind), end(), *LEAVE)
    assert fake.delegate().reply == "Fixing it."


def test_a_long_result_is_stored_whole(fake):
    output = "".join(f"line {number}\n" for number in range(10_000))
    fake.script(start(), end(text=output), say("ok"))
    (finished,) = events(fake, "tool_finished")
    assert finished["whole"] == output
    assert "[truncated" in finished["result"]["text"]


@pytest.mark.parametrize("pattern", ["Bash", "EXECUTE"])
def test_a_rule_ignores_letter_case(fake, pattern):
    fake.script(TOUCH, say("ok"))
    assert len(fake.delegate("--approval", "allow", "--deny-tool", pattern).envelope["denied"]) == 1
    assert not (fake.project.root / "made.txt").exists()


@pytest.mark.parametrize(
    "announcement",
    [
        [start(rawInput={"cwd": "/w"})],
        [start(rawInput={}, status="in_progress")],
        [start(rawInput={"description": "Check"})],
        [start(), progress(status="in_progress", rawInput={"cwd": "/w"})],
    ],
)
def test_arguments_that_come_in_a_later_update_are_recorded(fake, announcement):
    fake.script(*announcement, progress(status="in_progress", rawInput={"command": "make check"}), end(), say("ok"))
    (started,) = events(fake, "tool_started")
    assert started["call"]["arguments"] == '{"command":"make check"}'
