import asyncio
from contextlib import suppress
from dataclasses import dataclass

import pytest

import flue
from flue import (
    FlueError,
    ToolContext,
    agent,
    use_data_writer,
    use_delivery,
    use_initial_data,
    use_model,
    use_persistent_state,
    use_result,
    use_subagent,
    use_tool,
)
from flue.testing import Replay, ScriptedModel, call, render

pytestmark = pytest.mark.usefixtures("in_project")


@dataclass
class Ticket:
    issue: int


def helper():
    """Helps."""
    use_model("openai-compatible/paid")
    return "Help."


def page(context: ToolContext) -> str:
    context.log("paging")
    return context.prompt(context.step("draft", lambda: "Write a page."))


async def estimate(context: ToolContext) -> Ticket:
    return await context.prompt(await context.step("draft", lambda: "Which?"), result=Ticket)


@agent
def triage():
    use_model("openai-compatible/paid", fallbacks=["openai-compatible/paid-too"])
    use_subagent(helper)
    ticket = use_initial_data(Ticket | None)
    labels, set_labels = use_persistent_state("labels", [])
    write = use_data_writer("seen")

    @use_tool
    def add_label(name: str) -> int:
        """Put a label on the issue."""
        set_labels(lambda old: [*old, name])
        write(name)
        if name == "wrong":
            raise KeyError(name)
        return len(labels) + 1

    if "urgent" in labels:
        use_tool(page)
        use_tool(estimate)
    return f"Triage {ticket and ticket.issue}: {use_delivery().text}"


def test_a_script_plays_in_order_and_keeps_its_requests():
    script = ScriptedModel(["Labelling.", call("add_label", name="a"), call("add_label", name="urgent")], "Done.")
    result = flue.run(triage, "go", model=script, max_cost=1)
    assert (result.message, result.data, result.usage.cost) == ("Done.", {"seen": ["a", "urgent"]}, 0)
    assert [message.text for message in script.requests[-1].messages] == ["go", "Labelling.", "1", "1"]
    assert ["page" in [tool.name for tool in request.tools] for request in script.requests] == [False, True]
    assert not script.remaining


def test_a_script_reaches_no_provider_and_not_the_projects_store(in_project, model, monkeypatch):
    monkeypatch.setenv("FLUE_DB", "real.db")
    script = ScriptedModel(call("task", agent="helper", prompt="Help me."), "Helped.", "Done.", "Again.")
    assert flue.run(triage, "go", model=script, id="c").message == "Done."
    assert flue.run(triage, "more", model=script, id="c").created is False
    assert script.requests[1].instructions == "Help."
    assert model.requests == []
    assert {path.name for path in in_project.root.iterdir()} == {".git", "agent.py"}


@pytest.mark.parametrize("first", [call("add_label", name="a"), call("task", agent="helper", prompt="Help me.")])
def test_a_script_that_runs_out_fails_the_run(first):
    script = ScriptedModel(first)
    with pytest.raises(FlueError, match="no reply to request 2") as caught:
        flue.run(triage, "go", model=script)
    assert (caught.value.type, len(script.requests)) == ("replay_mismatch", 2)


def test_a_reply_may_be_a_function():
    assert (
        flue.run(triage, "go", model=ScriptedModel(lambda request: request.instructions)).message == "Triage None: go"
    )


def test_a_failing_reply_names_its_line():
    with pytest.raises(FlueError, match=r"test_scripted\.py:\d+: ZeroDivisionError"):
        flue.run(triage, "go", model=ScriptedModel(lambda request: 1 / 0))


def test_a_reply_of_another_type_is_refused():
    with pytest.raises(TypeError, match="a reply is text"):
        ScriptedModel({"issue": 7})


def test_a_subagents_reply_can_fail_the_test():
    script = ScriptedModel(call("task", agent="helper", prompt="Help."), lambda request: pytest.fail("no"), "Done.")
    with pytest.raises(FlueError, match=r"reply 2 of the script failed at .*test_scripted\.py:\d+: Failed: no"):
        flue.run(triage, "go", model=script)


def test_a_typed_result_is_scripted_as_a_call_to_finish():
    def typed():
        use_result(Ticket)

    assert flue.run(typed, "go", model=ScriptedModel(call("finish", issue=7))).result == Ticket(7)


def test_a_recording_of_the_command_replays_from_python(in_project):
    assert in_project.run("--record", "turns.jsonl").reply == "done"
    assert flue.run(lambda: "Answer briefly.", "hi", model=Replay("turns.jsonl")).message == "done"
    with pytest.raises(FlueError, match="in the instructions"):
        flue.run(lambda: "Answer at length.", "hi", model=Replay("turns.jsonl"))


def test_a_render_shows_what_the_agent_asks_for():
    view = render(triage, "it broke", data=Ticket(7))
    assert (view.instructions, view.model) == ("Triage 7: it broke", "openai-compatible/paid")
    assert (view.state, view.subagents) == ({"labels": []}, {"helper": "Helps."})
    assert view.tools["add_label"].description == "Put a label on the issue."
    assert list(render(triage, state={"labels": ["urgent"]}).tools) == ["add_label", "page", "estimate"]


def test_a_render_follows_the_tools_that_are_called():
    view = render(triage, model=ScriptedModel("Wake up.", call("finish", issue=3)))
    with pytest.raises(LookupError, match="it has add_label"):
        view.call("page")
    assert view.call("add_label", name="urgent") == 1
    assert (view.call("page"), view.logs) == ("Wake up.", ["paging"])
    assert asyncio.run(view.acall("estimate")) == Ticket(3)
    with pytest.raises(FlueError, match="run out"):
        view.call("page")


def test_a_called_tool_that_raises_keeps_its_writes():
    view = render(triage)
    with pytest.raises(KeyError):
        view.call("add_label", name="wrong")
    assert (view.state, view.data) == ({"labels": ["wrong"]}, {"seen": ["wrong"]})


def test_a_called_tools_arguments_are_checked():
    with pytest.raises(Exception, match=r"Invalid arguments.*name"):
        render(triage).call("add_label", name=[])


def test_a_called_tool_may_repeat_only_a_step_that_failed():
    def twice(context: ToolContext, first: int) -> int:
        with suppress(ZeroDivisionError):
            context.step("same", lambda: 1 / first)
        return context.step("same", lambda: 2)

    view = render(lambda: use_tool(twice) and None)
    assert view.call("twice", first=0) == 2
    with pytest.raises(ValueError, match="duplicate step name 'same'"):
        view.call("twice", first=1)


def test_a_script_can_fail_as_a_provider_does():
    def refuse(request):
        raise flue.ProviderError("the quota is spent")

    with pytest.raises(FlueError, match="the quota is spent") as raised:
        flue.run(helper, "hi", model=ScriptedModel(refuse))
    assert raised.value.type == "provider_error"


def test_call_refuses_a_function_in_place_of_a_name():
    with pytest.raises(TypeError, match="the name of a tool"):
        call(page)
