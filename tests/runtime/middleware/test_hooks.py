"""`use_tool_call`, `use_model_call`, `Stop`, callbacks and `use_status`."""

from dataclasses import dataclass, field

import pytest

import flue
from flue.testing import call
from tests.support import model as http
from tests.support.library import failure, tool_results, using


def say(text: str) -> str:
    return text


def sync_upper(call, proceed):
    call.args["text"] = call.args["text"].upper()
    return proceed(call) + "!"


async def async_upper(call, proceed):
    return await proceed(call.replace(args={"text": call.args["text"].upper()})) + "!"


@pytest.mark.parametrize("hook", [sync_upper, async_upper])
def test_a_hook_changes_a_calls_arguments_and_result(script, hook):
    script.add(call("say", text="a"), "done")
    flue.run(using(say, (flue.use_tool_call, hook)), "go")
    assert tool_results(script) == ["A!"]
    assert script.requests[-1].messages[1].calls[0].args == {"text": "a"}


def test_the_first_hook_is_the_outermost(script):
    hooks = [(flue.use_tool_call, lambda call, proceed, mark=mark: proceed(call) + mark) for mark in "12"]
    script.add(call("say", text="a"), "done")
    assert flue.run(using(say, *hooks), "go").calls[0].result == "a21"


def test_a_hook_guards_subagents_and_nested_runs(script):
    def guard(call, proceed):
        if call.name == "say":
            raise flue.ToolError("No.")
        return proceed(call)

    helper = using(say)
    ask = flue.tool(lambda: flue.run(helper, "q").calls[0].result, name="ask")
    script.add(
        call("task", agent="agent", prompt="p"), call("say", text="a"), lambda request: request.messages[-1].text
    )
    script.add(call("ask"), call("say", text="a"), "ok", "done")
    done = flue.run(using(ask, (flue.use_subagent, helper), (flue.use_tool_call, guard)), "go")
    assert [made.result for made in done.calls] == ["No.", "No."]


def test_a_tools_error_passes_through_a_hook(script):
    script.add(call("fail"), "done")
    agent = using(flue.tool(lambda: 1 / 0, name="fail"), (flue.use_tool_call, lambda call, proceed: proceed(call)))
    assert "ZeroDivisionError" in flue.run(agent, "go").calls[0].result


@pytest.mark.parametrize("use", [flue.use_tool_call, flue.use_model_call])
@pytest.mark.parametrize(
    ("hook", "words"),
    [
        (lambda it, proceed: None, "neither called proceed"),
        (lambda it, proceed: 1 / 0, "ZeroDivision"),
        (lambda it: 1, "parameters"),
    ],
)
def test_a_broken_hook_fails_the_run(script, use, hook, words):
    script.add(call("say", text="a"), "done")
    error = failure(using(say, (use, hook)))
    assert error.type == "agent_error"
    assert words in error.message


def test_a_hook_may_write_state(script):
    def agent():
        seen, set_seen = flue.use_persistent_state("seen", [])
        flue.use_tool(flue.tool(lambda: set_seen(lambda old: [*old, "tool"]), name="act"))
        flue.use_tool_call(lambda call, proceed: set_seen(lambda old: [*old, "hook"]) or proceed(call))
        return " ".join(sorted(seen))

    script.add(call("act"), "done", "again")
    flue.run(agent, "go", id="c")
    flue.run(agent, "go", id="c")
    assert script.requests[-1].instructions == "hook tool"


def test_a_model_hook_changes_the_request_and_the_reply(script):
    def hook(request, proceed):
        return proceed(request.replace(instructions="Changed.")).text.upper()

    script.add(lambda request: request.instructions)
    assert flue.run(using((flue.use_model_call, hook)), "go").message == "CHANGED."


def test_a_model_hook_may_run_another_agent(script):
    def screen(request, proceed):
        return proceed(request) if flue.run(lambda: "Screen.", "q").message == "fine" else "No."

    script.add("bad")
    assert flue.run(using((flue.use_model_call, screen)), "go").message == "No."


def test_every_answer_that_a_hook_asks_for_is_paid_for(project):
    project.agent("@agent\ndef a(): use_model_call(lambda request, proceed: proceed(request) and proceed(request))")
    assert project.run().envelope["usage"]["inputTokens"] == 200


def stop(*_):
    raise flue.Stop("off topic")


@pytest.mark.parametrize(
    "hook",
    [
        (flue.use_tool, flue.tool(lambda: stop(), name="other")),
        (flue.use_tool_call, stop),
        (flue.use_model_call, stop),
        (flue.use_agent_finish, stop),
    ],
)
def test_stop_fails_the_run_from_anywhere(script, hook):
    script.add([call("say", text="a"), call("other")], "done")
    error = failure(using(say, hook))
    assert (error.type, error.message) == ("stopped", "off topic")


def test_no_call_runs_after_a_stop(script):
    ran = []
    script.add([call("halt"), call("act")])
    failure(using(flue.tool(lambda: stop(), name="halt"), flue.tool(lambda: ran.append(1), name="act")))
    assert not ran


def screened():
    text = flue.use_delivery().text
    flue.use_agent_start(lambda: stop() if "FORBIDDEN" in text else None)


def test_a_message_that_a_start_callback_stopped_is_never_sent(script):
    script.add("one", "two")
    flue.run(screened, "first", id="c")
    for _ in range(2):
        assert failure(screened, "FORBIDDEN", id="c", key="k").type == "stopped"
    flue.run(screened, "third", id="c")
    assert [message.text for message in script.requests[-1].messages] == ["first", "one", "third"]


def test_a_callback_sees_the_run(script):
    seen = []
    script.add(call("say", text="a"), ["Here.", call("finish", value=7)])
    flue.run(using(say, (flue.use_agent_finish, seen.append)), "go", result=int)
    (run,) = seen
    assert (run.reply, run.result, run.calls[0].args, run.usage.turns) == ("Here.", 7, {"text": "a"}, 2)


def test_a_callback_with_only_defaults_is_called_without_the_run(script):
    seen = []
    script.add("done")
    flue.run(using((flue.use_agent_start, lambda word="mine": seen.append(word))), "go")
    assert seen == ["mine"]


COUNTING = """
    @agent
    def a():
        count, set_count = use_persistent_state("count", 0)
        use_tool(tool(lambda: set_count(count + 1), name="add"))
        use_tool(tool(lambda: "seen", name="look"))
        use_status(f"count={count}")
        return "Count."
"""


def test_a_status_is_added_at_the_end_only_when_it_changes(project, model):
    project.agent(COUNTING)
    model.script(http.call("look"), http.call("add"), http.say("done"))
    project.run()
    assert model.said("user") == ["hi", "<status>\ncount=0\n</status>", "<status>\ncount=1\n</status>"]
    for before, after in zip(model.requests, model.requests[1:], strict=False):
        assert after["messages"][: len(before["messages"])] == before["messages"]


def test_a_status_is_added_again_after_a_compaction(project, model):
    project.agent(COUNTING)
    overflow = http.refuse(400, "too long", "context_length_exceeded")
    model.script(http.call("look"), http.call("look"), overflow, http.say("summary"), http.say("done"))
    project.run()
    assert model.said("user")[0].endswith("summary")
    assert model.said("user")[-1] == "<status>\ncount=0\n</status>"


def test_the_dry_run_passes_over_the_status(project):
    project.agent(COUNTING)
    assert project.run("--model", "flue/echo").reply == "hi"


def test_a_script_gets_the_status_apart_from_the_messages(script):
    script.add(lambda request: f"{request.messages[-1].text} {request.status}")
    assert flue.run(using((flue.use_status, "busy")), "go").message == "go busy"


@dataclass
class Cart:
    items: list[str] = field(default_factory=list)


def test_state_has_the_type_of_its_default(script):
    def shop():
        cart, set_cart = flue.use_persistent_state("cart", Cart())
        flue.use_tool(flue.tool(lambda: set_cart(lambda old: Cart([*old.items, "tea"])), name="add"))
        return repr(cart)

    script.add(call("add"), "done", "again")
    flue.run(shop, "go", id="c")
    flue.run(shop, "go", id="c")
    assert script.requests[-1].instructions == "Cart(items=['tea'])"


def test_a_hook_sees_quoted_arguments_as_the_tool_gets_them(script):
    seen = []

    def tag(count: int, names: list[str]) -> str:
        return "tagged"

    def guard(call, proceed):
        seen.append(call.args)
        return proceed(call)

    script.add(call("tag", count="13", names='["evil"]'), "Done.")
    flue.run(using(tag, (flue.use_tool_call, guard)), "go")
    assert seen == [{"count": 13, "names": ["evil"]}]


@pytest.mark.parametrize("hook", [lambda call, proceed: True, lambda call, proceed: call.replace(args={"text": "b"})])
def test_a_verdict_or_a_changed_call_is_not_taken_for_the_result(script, hook):
    script.add(call("say", text="a"), "Done.")
    assert "without calling proceed()" in failure(using(say, (flue.use_tool_call, hook))).message


def returns_problems(run):
    return ["too rude"]


def returns_text(run):
    return "Refused: off topic"


@pytest.mark.parametrize(
    ("hook", "callback"),
    [
        (flue.use_agent_finish, lambda run: False),
        (flue.use_agent_finish, lambda run: flue.Stop("no")),
        (flue.use_agent_finish, returns_problems),
        (flue.use_agent_start, returns_text),
    ],
)
def test_a_callback_that_returns_its_verdict_fails_the_run(script, hook, callback):
    script.add("Done.")
    error = failure(using((hook, callback)))
    assert (error.type, "raise flue.Stop" in error.message) == ("agent_error", True)


def test_a_lambda_may_return_a_value_by_accident(script, tmp_path):
    script.add("Done.")
    flue.run(using((flue.use_agent_finish, lambda run: (tmp_path / "reply").write_text(run.reply))), "go")
    assert (tmp_path / "reply").read_text() == "Done."


def test_a_message_that_a_broken_guard_has_not_passed_never_reaches_the_model(script):
    def guard():
        raise ConnectionError("the screening service is down")

    script.add("Hello.")
    assert failure(using((flue.use_agent_start, guard)), "card 4111", id="c").type == "agent_error"
    flue.run(using(), "Hi.", id="c")
    assert [message.text for message in script.requests[0].messages] == ["Hi."]
