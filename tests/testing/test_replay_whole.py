"""A single run must use its whole recording, whichever parts of the run made the model calls."""

import itertools
import json

import pytest

import flue
from flue.testing import Replay, ScriptedModel
from flue.testing.recording.recorder import Recorder
from tests.support.batch import batch, jsonl, outcomes
from tests.support.model import call, say

OBJECTING = """
    objections = ["Check it."]

    @agent
    def hello():
        use_agent_finish(lambda: objections.pop() if objections else None)
        return "Answer briefly."
"""
REFUND = """
    @tool(approval=True)
    def refund() -> str:
        return "refunded"

    @agent
    def shop():
        use_tool(refund)
"""


class Counting(flue.Model):
    """Numbers its answers."""

    def __init__(self):
        self.numbers = itertools.count(1)

    async def answer(self, request, draft):
        draft.text(f"answer {next(self.numbers)}")


def record(agent, model=None, **keywords):
    recorder = Recorder(flue.Runner().project.root / "turns.jsonl", flue.Runner().project.root)
    with flue.Runner(middleware=[recorder]) as runner:
        return runner.run(agent, "hi", model=model or Counting(), **keywords)


def replay(agent, **keywords):
    return flue.run(agent, "hi", model=Replay("turns.jsonl"), **keywords)


def mismatch(agent, **keywords):
    with pytest.raises(flue.FlueError) as raised:
        replay(agent, **keywords)
    assert raised.value.type == "replay_mismatch"
    return str(raised.value)


def writer():
    return "Write."


def writing(*topics, **keywords):
    @flue.workflow(name="notes")
    def notes(message: str) -> str:
        return ", ".join(flue.run(writer, topic, **keywords).message for topic in topics) or "nothing"

    return notes


@pytest.fixture
def two_turns(project, model):
    """A recording with a turn that the project's agent no longer asks for."""
    project.agent(OBJECTING)
    model.script(say("draft"), say("final"))
    assert project.run("--record", "turns.jsonl").reply == "final"
    project.agent()


def test_a_new_recording_is_version_2(project, two_turns):
    header = (project.root / "turns.jsonl").read_text().partition("\n")[0]
    assert json.loads(header)["version"] == 2


def test_an_unused_turn_fails_the_command(project, two_turns):
    message = project.run("--replay", "turns.jsonl").error("replay_mismatch", "failed")
    assert "1 of the 2 turns" in message
    assert "Check it." in message


def test_an_unused_turn_fails_the_library(in_project, two_turns):
    assert "1 of the 2 turns" in mismatch(lambda: "Answer briefly.")


def test_a_run_with_a_key_may_leave_turns_unused(project, two_turns):
    assert project.run("--replay", "turns.jsonl", "--id", "c", "--key", "k").reply == "draft"


def test_a_batch_may_leave_turns_unused(project, two_turns):
    assert outcomes(batch(project, jsonl("hi"), "--replay", "turns.jsonl")) == ["draft"]


def test_a_continuation_uses_the_rest_of_the_recording(project, model):
    project.agent(REFUND)
    model.script(call(("refund", {})), say("Refunded."))
    for id, flag in (("a", "--record"), ("b", "--replay")):
        project.run("--id", id, flag, "turns.jsonl").error("approval_unavailable")
        done = project.flue("run", "agent.py", "--json", "--id", id, "--approve", "all", flag, "turns.jsonl")
        assert done.reply == "Refunded."
    assert project.run("--replay", "turns.jsonl", "--approval", "allow").reply == "Refunded."


def test_each_run_of_one_replay_is_checked_on_its_own(in_project):
    record(writing("a", "b"))
    model = Replay("turns.jsonl")
    assert flue.run(writing("a", "b"), "hi", model=model).message == "answer 1, answer 2"
    with pytest.raises(flue.FlueError, match="unused"):
        flue.run(writing("a"), "hi", model=model)


@pytest.mark.parametrize("keywords", [{}, {"id": "own"}])
def test_a_workflows_nested_runs_replay(in_project, keywords):
    recorded = record(writing("a", "a", "b", **keywords))
    assert replay(writing("a", "a", "b", **keywords)).message == recorded.message == "answer 1, answer 2, answer 3"


@pytest.mark.parametrize("topics", [(), ("a",)])
def test_a_nested_run_that_is_no_longer_made_is_a_mismatch(in_project, topics):
    record(writing("a", "a"))
    assert "unused" in mismatch(writing(*topics))


def test_a_hook_that_asks_twice_replays(in_project):
    def doubting():
        @flue.use_model_call
        def twice(request, proceed):
            proceed(request.replace(instructions="Think first."))
            return proceed(request)

    record(doubting)
    assert replay(doubting).message == "answer 2"


def test_a_run_inside_a_finish_callback_replays(in_project):
    verdicts = []

    def judged():
        flue.use_agent_finish(lambda: verdicts.append(flue.run(writer, "Is it good?").message))

    record(judged)
    replay(judged)
    assert verdicts == ["answer 2", "answer 2"]


def test_a_status_is_compared(in_project):
    record(lambda: flue.use_status("3 items"))
    assert "4 items" in mismatch(lambda: flue.use_status("4 items"))


def test_a_volatile_status_is_not_compared(in_project):
    record(lambda: flue.use_status("10:00", volatile=True))
    assert replay(lambda: flue.use_status("10:01", volatile=True)).message == "answer 1"


def test_a_document_is_compared_by_its_digest(in_project):
    document = in_project.write("a.pdf", b"%PDF-1.4 first")
    record(writer, attachments=[document])
    assert replay(writer, attachments=[document]).message == "answer 1"
    document.write_bytes(b"%PDF-1.4 second")
    assert "the user's message" in mismatch(writer, attachments=[document])


def test_a_providers_own_tool_call_replays(in_project):
    class Searching(flue.Model):
        async def answer(self, request, draft):
            draft.provider_block("web_search: tea", {"id": "s1"})
            draft.text("Found.")

    record(writer, Searching())
    events = []
    assert replay(writer, on_event=events.append).message == "Found."
    (answered,) = [event for event in events if event.type == "answered"]
    assert answered.message.parts[0].vendor == {"id": "s1"}


def test_a_call_that_was_refused_for_its_mask_is_refused_again(in_project, monkeypatch):
    monkeypatch.setenv("APP_TOKEN", "tok-1234567890")

    def show(text: str = "") -> str:
        return text or "tok-1234567890"

    def agent():
        flue.use_tool(show)

    record(agent, ScriptedModel(flue.testing.call("show"), flue.testing.call("show", text="[masked]"), "ok"))
    assert [summary.is_error for summary in replay(agent).calls] == [False, True]


def test_a_summary_at_the_end_of_the_history_replays(project, model):
    project.agent("""
        @agent
        def reader():
            use_model("openai-compatible/scripted", context_window=4000)

            @use_tool
            def page(number: int) -> str:
                return f"page {number} " * 650
    """)
    pages = iter([*(call(("page", {"number": number})) for number in range(4)), say("Done.")])
    model.script(lambda request: say("Summary.") if "a summary" in str(request["messages"][-1]) else next(pages))
    assert project.run("--record", "turns.jsonl").reply == project.run("--replay", "turns.jsonl").reply == "Done."
    assert "conversation above" in (project.root / "turns.jsonl").read_text()


def test_each_model_gets_the_answers_that_it_gave(project, model):
    project.agent("""
        def asking(name):
            return lambda: use_model(f"openai-compatible/{name}")

        @workflow
        def compare(message: str) -> str:
            return " ".join(run(asking(name), "Which?").message for name in message.split())
    """)
    model.script(lambda request: say(request["model"].upper()))
    assert project.run("--record", "turns.jsonl", message="a b").reply == "A B"
    assert project.run("--replay", "turns.jsonl", message="b a").reply == "B A"
