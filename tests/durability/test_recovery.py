import signal

import pytest

from flue.envelope import HarnessInfo
from flue.events import Answered, HarnessConnected, Submitted, ToolFinished
from flue.messages import AssistantMessage, Text, Tokens, ToolCall, ToolResult, UserMessage
from flue.runtime.history import History
from flue.runtime.totals import Totals
from tests.durability import abuse
from tests.durability.stored import assert_one_outcome_each, outcomes, records
from tests.support.command import finish, wait_until
from tests.support.model import Reply, call, chunk, say

UNKNOWN = "interrupted, effects unknown"
MORTAL = """
    def reach(place):
        with open("reached", "a") as file:
            print(place, file=file)
        if os.environ.get("DIE_AT") == place:
            os.kill(os.getpid(), 9)

    def helper():
        "Helps."
        use_tool(work)

    def work(name: str) -> str:
        reach(name)
        return f"{name} is done"

    @agent
    def mortal():
        seen, set_seen = use_persistent_state("seen", [])
        use_tool(work)
        use_subagent(helper)
        use_agent_start(lambda: reach("start"))
        use_agent_finish(lambda: reach("finish"))

        @use_tool
        def note(name: str) -> str:
            set_seen(lambda old: [*old, name])
            return work(name)

        @use_tool
        @tool(durable=True)
        def ship(context: ToolContext) -> list:
            def stage(name):
                set_seen(lambda old: [*old, name])
                reach(name)
                return os.getpid()

            return [context.step(name, lambda: stage(name)) for name in ("pack", "pay", "post")]

        return f"Seen: {' '.join(seen)}"
"""


@pytest.fixture(autouse=True)
def mortal(project):
    project.agent(MORTAL)


def die_at(project, place, *flags):
    assert project.run("--id", "c", *flags, message="first", env={"DIE_AT": place}).status == -signal.SIGKILL


def reached(project):
    return [place for place in (project.root / "reached").read_text().split() if place not in ("start", "finish")]


def test_random_kills_lose_and_repeat_nothing(project, model, store):
    counts, _ = abuse.kills(project, model, project.env.get("FLUE_DB"), 4)
    assert counts["submissions interrupted"] > 0


@pytest.mark.parametrize("same_ids", [False, True])
def test_a_finished_result_is_kept_and_the_other_call_is_marked(project, model, store, same_ids):
    def turn(*calls):
        reply = call(*calls)
        for number, event in enumerate(reply.events[1:-3:2] if same_ids else ()):
            event["choices"][0]["delta"]["tool_calls"][0]["id"] = f"call_{number}"
        return reply

    model.script(turn(("note", {"name": "a"}), ("note", {"name": "b"})), turn(("note", {"name": "c"})), say("done"))
    die_at(project, "b")
    assert project.run("--id", "c", message="second").reply == "done"
    kept, marked, new = model.said("tool")
    assert (kept, UNKNOWN in marked, new) == ("a is done", True, "c is done")
    assert reached(project) == ["a", "b", "c"]
    assert model.said("system") == ["Seen: a c"]
    assert outcomes(store) == ["submission_interrupted", "completed"]
    assert_one_outcome_each(store)


def test_a_durable_tool_goes_on_from_its_last_step(project, model, store):
    model.script(call("ship"), say("done"))
    die_at(project, "pay")
    die_at(project, "post")
    assert project.run("--id", "c").reply == "done"
    assert reached(project) == ["pack", "pay", "pay", "post", "post"]
    assert len(set(model.said("tool")[0].strip("[]").split(","))) == 3
    assert model.said("system") == ["Seen: pack pay post"]


def test_a_durable_tool_that_always_dies_does_not_end_its_conversation(project, model):
    model.script(call("ship"), say("done"))
    statuses = [project.run("--id", "c", env={"DIE_AT": "pack"}).status for _ in range(12)]
    assert statuses == [-signal.SIGKILL] * 11 + [0]
    assert UNKNOWN in model.said("tool")[0]


@pytest.mark.parametrize("place", ["start", "finish"])
def test_a_key_gets_past_a_death_in_a_callback_with_one_model_call(project, model, place):
    die_at(project, place, "--key", "k")
    assert project.run("--id", "c", "--key", "k", message="first").reply == "done"
    assert (len(model.requests), model.said("user")) == (1, ["first"])


def test_a_death_in_a_subagent_marks_its_task(project, model):
    model.script(call(("task", {"agent": "helper", "prompt": "Go."})), call(("work", {"name": "a"})), say("done"))
    die_at(project, "a")
    assert project.run("--id", "c", message="second").reply == "done"
    assert (model.said("user"), UNKNOWN in model.said("tool")[0]) == (["first", "second"], True)
    assert reached(project) == ["a"]


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT])
def test_a_half_streamed_turn_is_never_sent(project, model, store, stop):
    model.script(Reply([chunk(content="Half a tho"), 30]), say("done"))
    victim = project.start("run", "agent.py", "-m", "first", "--id", "c", "-d", "event-stream")
    assert any(b"Half a tho" in line for line in victim.stdout)
    victim.send_signal(stop)
    finish(victim)
    assert project.run("--id", "c", message="second").reply == "done"
    assert (model.said("user"), model.said("assistant")) == (["first", "second"], [])
    assert outcomes(store) == [f"submission_{'aborted' if stop == signal.SIGINT else 'interrupted'}", "completed"]


def test_a_death_in_a_compaction_loses_no_turn(project, model):
    project.agent("""
        @agent
        def brief():
            use_model(context_window=2000)
    """)
    model.script(say("long " * 1500), say("never", delay=30), say("the summary"))
    project.run("--id", "c", message="the password is swordfish")
    victim = project.start_run("--id", "c", message="second")
    wait_until(lambda: len(model.requests) == 2)
    victim.kill()
    finish(victim)
    assert project.run("--id", "c", message="third").status == 0
    assert "swordfish" in model.said("user", 1)[0]
    assert "swordfish" in model.said("user", 2)[0]
    assert "the summary" in model.said("user")[0]


def test_call_ids_that_a_compaction_kept_are_not_used_again(project, model):
    project.agent("""
        @agent
        def brief():
            use_model(context_window=2000)
            use_tool(tool(name="ping")(lambda: "pong"))
    """)
    model.script(
        say("long " * 1100),
        call("ping", id="same", usage={"prompt_tokens": 1900, "completion_tokens": 1}),
        say("the summary"),
    )
    for message in ("first", "second"):
        assert project.run("--id", "c", message=message).status == 0
    model.script(call("ping", id="same"), say("done"))
    assert project.run("--id", "c").reply == "done"
    assert ("the summary" in model.said("user")[0], model.said("tool")) == (True, ["pong", "pong"])


def test_a_run_leaves_a_dead_run_of_another_conversation_alone(project, model, store):
    model.script(call("ship"), say("done"))
    die_at(project, "pay")
    assert project.run("--id", "other").reply == "done"
    assert (reached(project), outcomes(store)) == (["pack", "pay"], ["completed"])


def test_a_refused_run_does_not_touch_a_dead_one(project, model, store):
    die_at(project, "start")
    before = records(store)
    project.run("--id", "c", "--new").error("agent_instance_exists", "error")
    assert records(store) == before


def test_a_harness_that_died_mid_turn_has_all_its_calls_open_and_no_known_cost():
    def begun(id):
        return Answered(AssistantMessage((ToolCall(id, "bash", ""),)), "end", Tokens(cost=0.0), 0.0)

    history, totals = History(), Totals()
    opening = [Submitted("sub", UserMessage((Text("Go."),))), HarnessConnected(HarnessInfo("fake", None, "session"))]
    for record in (*opening, begun("a"), begun("b"), begun("c"), ToolFinished(ToolResult("b", "bash", "ok"))):
        history.apply(record)
        totals.apply(record)
    assert (list(history.open_calls), history.done, totals.usage(0).cost) == (["a", "c"], False, None)
