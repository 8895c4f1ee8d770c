"""State, data writers, callbacks, results, the order of tools and their context, in runs with a scripted model."""

import asyncio
import threading
from dataclasses import dataclass

import pytest

import flue
from flue import (
    FlueError,
    ToolContext,
    tool,
    use_agent_finish,
    use_agent_start,
    use_data_writer,
    use_persistent_state,
    use_result,
    use_tool,
)
from flue.events import DataWritten, Logged
from flue.testing import call

pytestmark = pytest.mark.usefixtures("in_project")


@dataclass
class Verdict:
    score: int


def results(model):
    return [(message.text, message.is_error) for message in model.requests[-1].messages if hasattr(message, "is_error")]


def offering(*functions):
    def offers():
        for function in functions:
            use_tool(function)

    return offers


def failure(agent, **options):
    with pytest.raises(FlueError) as caught:
        flue.run(agent, "go", **options)
    return caught.value


def counter():
    seen, set_seen = use_persistent_state("seen", [])
    write = use_data_writer("progress")
    together = threading.Barrier(2, timeout=10)

    @use_tool
    def add(name: str, fail: bool = False):
        set_seen(lambda old: [*old, name])
        write({"added": name})
        if fail:
            raise OSError("disk full")

    @use_tool
    @tool(read_only=True)
    def add_together(name: str):
        set_seen(lambda old: [*old, name])
        together.wait()

    use_tool(tool(lambda: seen.append("behind its back"), name="mutate"))
    use_tool(tool(lambda: set_seen(object()), name="spoil"))
    return ",".join(sorted(seen)) or "nothing"


def test_state_lasts_between_runs_and_belongs_to_its_conversation(flue_model):
    flue_model.add(call("add", name="a"), "one", "two", "three")
    for id in ("c", "c", "other"):
        flue.run(counter, "go", id=id)
    assert [request.instructions for request in flue_model.requests] == ["nothing", "a", "a", "nothing"]


def test_a_write_is_kept_when_its_tool_fails(flue_model):
    flue_model.add(call("add", name="a", fail=True), "one", "two")
    assert flue.run(counter, "go", id="c").data == {"progress": [{"added": "a"}]}
    assert flue.run(counter, "again", id="c").data == {}
    assert (flue_model.requests[-1].instructions, results(flue_model)) == ("a", [("OSError: disk full", True)])


def test_state_changes_only_through_the_setter_and_only_to_json(flue_model):
    flue_model.add([call("mutate"), call("spoil")], "done")
    flue.run(counter, "go")
    assert flue_model.requests[-1].instructions == "nothing"
    assert results(flue_model)[1] == ("TypeError: object is not a JSON value", True)


def test_read_only_calls_run_together_and_neither_update_is_lost(flue_model):
    flue_model.add([call("add_together", name="a"), call("add_together", name="b")], "done")
    flue.run(counter, "go")
    assert (flue_model.requests[-1].instructions, results(flue_model)) == ("a,b", [("(no output)", False)] * 2)


def test_data_reaches_the_events_and_never_the_model(flue_model):
    flue_model.add(call("add", name="a"), "done")
    events = []
    flue.run(counter, "go", on_event=events.append)
    assert [(event.name, event.value) for event in events if isinstance(event, DataWritten)] == [
        ("progress", {"added": "a"})
    ]
    assert "added" not in repr(flue_model.requests)


def test_other_calls_run_alone_and_results_keep_call_order(flue_model):
    trace = []

    async def edit(name: str, turns: int):
        trace.append(f"+{name}")
        for _ in range(turns):
            await asyncio.sleep(0)
        trace.append(f"-{name}")
        return name

    plan = [("look", "a", 9), ("look", "b", 1), ("edit", "c", 9), ("edit", "d", 1), ("look", "e", 1)]
    flue_model.add([call(kind, name=name, turns=turns) for kind, name, turns in plan], "done")
    flue.run(offering(edit, tool(edit, name="look", read_only=True)), "go")
    assert " ".join(trace) == "+a +b -b -a +c -c +d -d +e -e"
    assert [text for text, _ in results(flue_model)] == list("abcde")


def test_a_terminal_tool_ends_the_run_only_when_it_succeeds(flue_model):
    @tool(terminal=True)
    def submit(score: int): ...

    flue_model.add(call("submit"), ["Submitting.", call("submit", score=1)])
    assert flue.run(offering(submit), "go").message == "Submitting."


def test_a_tool_logs_steps_and_prompts_through_its_context(flue_model):
    def judge(context: ToolContext):
        context.log(f"in {context.call_id}")
        return context.prompt(context.step("ask", lambda: "Score it."), result=Verdict).score

    async def sum_up(context: ToolContext):
        return await context.prompt(await context.step("ask", lambda: "Sum it up."))

    def twice(context: ToolContext):
        return [context.step("same", int) for _ in range(2)]

    flue_model.add([call("judge"), call("sum_up"), call("twice")], call("finish", score=4), "Fine.", "done")
    events = []
    assert flue.run(offering(judge, sum_up, twice), "go", on_event=events.append).usage.turns == 4
    assert results(flue_model)[:2] == [("4", False), ("Fine.", False)]
    assert "duplicate step name" in results(flue_model)[2][0]
    assert [[message.text for message in request.messages] for request in flue_model.requests[1:3]] == [
        ["Score it."],
        ["Sum it up."],
    ]
    call_id = flue_model.requests[-1].messages[1].calls[0].id
    assert [event.text for event in events if isinstance(event, Logged)] == [f"in {call_id}"]


def test_a_start_callback_runs_once_per_run_and_its_state_reaches_the_first_request(flue_model):
    def greeter():
        visits, set_visits = use_persistent_state("visits", 0)
        use_agent_start(lambda: set_visits(visits + 1))
        return f"visit {visits}"

    flue_model.add(call("missing"), "one", "two")
    flue.run(greeter, "go", id="c")
    flue.run(greeter, "go", id="c")
    assert [request.instructions for request in flue_model.requests] == ["visit 1", "visit 1", "visit 2"]


def test_a_finish_callback_sends_the_model_back_32_times_at_most(flue_model):
    async def never_satisfied():
        return "Again."

    flue_model.add(*["done"] * 40)
    assert failure(lambda: use_agent_finish(never_satisfied) and None).type == "limit_exceeded"
    assert (len(flue_model.requests), flue_model.requests[-1].messages[-1].text) == (33, "Again.")


@pytest.mark.parametrize("hook", [use_agent_start, use_agent_finish])
def test_a_callback_that_raises_fails_the_run_at_its_line(flue_model, hook):
    flue_model.add("done")
    error = failure(lambda: hook(lambda: 1 / 0) and None)
    assert (error.type, error.result.outcome) == ("agent_error", "failed")
    assert "test_hooks.py:" in error.message and "ZeroDivisionError" in error.message


def test_a_result_gets_three_tries_and_each_fault_is_told(flue_model):
    flue_model.add("I forgot.", call("finish", score="high"), call("finish", score=3))
    assert flue.run(lambda: use_result(Verdict), "go").result == Verdict(3)
    told = [request.messages[-1].text for request in flue_model.requests[1:]]
    assert "Call the tool finish" in told[0] and "`$.score`" in told[1]

    flue_model.add("I forgot.", call("finish"), call("finish", score="high"), "never asked for")
    assert failure(lambda: use_result(Verdict)).type == "result_invalid"
    assert list(flue_model.remaining) == ["never asked for"]


def test_the_model_is_told_what_is_inside_an_exception_group_or_that_there_are_no_words(flue_model):
    class Mute(Exception):
        def __str__(self):
            raise AttributeError

    def group():
        raise ExceptionGroup("in a task group", [OSError("disk full"), Mute()])

    flue_model.add(call("group"), "done")
    flue.run(offering(group), "go")
    assert results(flue_model) == [("OSError: disk full; Mute: <exception str() failed>", True)]


def test_an_updater_that_fails_on_a_concurrent_write_is_blamed_at_its_line(flue_model):
    together = threading.Barrier(2, timeout=10)

    def seller():
        _, set_seats = use_persistent_state("seats", ["last"])

        @use_tool
        @tool(read_only=True)
        def sell():
            set_seats(lambda old: old[old.index("last") + 1 :])
            together.wait()

    flue_model.add([call("sell"), call("sell")], "done")
    error = failure(seller)
    assert error.type == "agent_error"
    assert "test_hooks.py" in error.message


@dataclass(frozen=True)
class Finding:
    severity: str = "low"


@dataclass
class Report:
    safe: bool = True
    findings: tuple[Finding, ...] = ()


def test_a_results_json_holds_the_defaults_that_the_model_left_out(flue_model):
    flue_model.add(call("finish", findings=[{}]))
    done = flue.run(offering(), "go", result=Report)
    assert done.reply == '{"safe":true,"findings":[{"severity":"low"}]}'


def test_arguments_that_miss_every_field_are_no_result_of_defaults(flue_model):
    flue_model.add(call("finish", value={"safe": False}), call("finish", safe=False))
    assert flue.run(offering(), "go", result=Report).result == Report(safe=False)
    assert "(the fields: safe, findings)" in results(flue_model)[0][0]


def test_silence_after_a_failed_call_is_no_success_whatever_came_before(flue_model):
    flue_model.add(call("add", name="a"), call("add", name="b", fail=True), "", "")
    assert failure(counter).type == "empty_run"
    flue_model.add([call("add", name="a"), call("add", name="b", fail=True)], "", "")
    assert flue.run(counter, "go").message == ""


def test_a_subagent_that_ends_on_a_terminal_tool_answers_with_its_result(flue_model):
    flue_model.add(call("task", agent="offers", prompt="go"), call("submit"), "done")
    flue.run(lambda: flue.use_subagent(offering(tool(lambda: "42", name="submit", terminal=True))) and None, "go")
    assert results(flue_model) == [("42", False)]


@pytest.mark.parametrize("answer", ["once", "no", False, True, "n", "", ZeroDivisionError])
def test_only_a_clear_yes_from_ask_lets_a_call_run(flue_model, answer):
    ran = []
    flue_model.add(call("act"), "done")
    agent = offering(tool(lambda: ran.append(True), name="act"))
    options = {"approval": "ask", "ask": lambda call: 1 / 0 if answer is ZeroDivisionError else answer}
    if answer in ("once", "no"):
        assert len(flue.run(agent, "go", **options).denied) == (answer == "no")
    else:
        assert "the callback ask" in failure(agent, **options).message
    assert len(ran) == (answer == "once")


@pytest.mark.parametrize("options", [{"on_event": asyncio.sleep}, {"result": threading.Thread}, {"model": object()}])
def test_a_keyword_that_cannot_work_is_a_usage_error(options):
    assert failure(counter, **options).type == "usage_error"
