"""`flue.run` inside a run joins that run."""

import asyncio
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Annotated

import pytest

import flue
from flue._util import redaction
from flue.testing import call
from tests.support import model as http
from tests.support.library import failure, tool_results, using

NESTED = """
    import flue
    def wipe():
        pathlib.Path("wiped").touch()
    def inner():
        use_model("openai-compatible/inner"); use_tool(wipe)
        return "INNER"
    def ask(question: str, id: str | None = None) -> str:
        return flue.run(inner, question, id=id, approval="allow", max_turns=99).message
    @agent
    def outer():
        use_tool(ask)
"""
PRICES = "".join(
    f'[models."openai-compatible/{id}"]\ninput_price = 1e4\noutput_price = 0\n' for id in ("inner", "scripted")
)


def asking(**arguments):
    def answer(request):
        last = request["messages"][-1]
        if request["model"] == "inner" or last["role"] == "tool":
            return http.say("answer")
        return http.call(("ask", {"question": "q", **arguments}))

    return answer


def inner():
    return "inner"


@pytest.mark.parametrize("arguments", [{}, {"id": "own"}], ids=["inside", "with an id"])
def test_its_cost_counts_once_in_the_outer_envelope(project, model, arguments):
    project.agent(NESTED)
    project.write("flue.config.toml", PRICES)
    model.script(asking(**arguments))
    assert project.run().envelope["usage"]["cost"] == 3
    assert project.flue("stats", "--json").json["total"]["cost"] == 3
    assert len(project.flue("list", "--json").json) == 1 + len(arguments)


@pytest.mark.parametrize("arguments", [{}, {"id": "own"}], ids=["inside", "with an id"])
def test_it_cannot_loosen_the_outer_limits(project, model, arguments):
    project.agent(NESTED)
    model.script(asking(**arguments))
    project.run("--max-turns", "1").error("limit_exceeded")
    assert len(model.requests) == 1


def test_it_keeps_the_dry_run_the_denied_tools_and_the_lack_of_a_store(project, model):
    project.agent(NESTED)
    run = project.run(
        "--model", "flue/echo", "--no-store", "--deny-tool", "wipe", message='/ask {"question": "/wipe {}"}'
    )
    assert [denial["tool"] for denial in run.envelope["denied"]] == ["wipe"]
    assert not model.requests
    assert not (project.root / ".flue_cache/run.db").exists()


def test_it_is_recorded_and_replayed_with_the_outer_run(project, model):
    project.agent(NESTED)
    model.script(asking())
    project.run("--record", "r.jsonl")
    assert project.run("--replay", "r.jsonl").reply == "answer"
    assert len(model.requests) == 3


def test_with_an_id_it_continues_a_conversation_of_its_own(project, model):
    project.agent(NESTED)
    model.script(asking(id="own"))
    project.run()
    project.run()
    assert model.said("user", -2) == ["q", "q"]


def in_pool(work):
    with ThreadPoolExecutor() as pool:
        return pool.submit(work).result()


def in_thread(work):
    thread = threading.Thread(target=work)
    thread.start()
    thread.join()


@pytest.mark.parametrize("where", [in_pool, in_thread, lambda work: work()], ids=["pool", "thread", "here"])
@pytest.mark.parametrize("run", [flue.run, lambda *args: asyncio.run(flue.arun(*args))], ids=["run", "arun"])
def test_it_joins_from_any_thread_that_a_tool_starts(script, where, run):
    script.add(call("ask"), "nested", "done")
    agent = using(flue.tool(lambda: where(lambda: run(inner, "q").message), name="ask"))
    assert flue.run(agent, "go").usage.turns == 3


def test_its_own_limit_fails_only_itself(script):
    def ask():
        return failure(using(flue.tool(lambda: "x", name="act")), max_turns=1).type

    script.add(call("ask"), call("act"), "done")
    assert flue.run(using(ask), "go").calls[0].result == "limit_exceeded"


def test_catching_the_outer_limit_does_not_complete_the_run(script):
    @flue.workflow
    def forgiving(message: str):
        flue.run(inner, "one")
        return failure(inner).type

    script.add("one")
    assert failure(forgiving, max_turns=1).type == "limit_exceeded"


def test_its_state_is_its_own(script):
    def counter():
        count, set_count = flue.use_persistent_state("count", 0)
        flue.use_tool(flue.tool(lambda: set_count(count + 1), name="add"))
        flue.use_tool(flue.tool(lambda: flue.run(counter, "q").message, name="ask"))
        return f"count={count}"

    script.add(call("add"), call("ask"), call("add"), call("add"), "nested", "done", "again")
    flue.run(counter, "go", id="c")
    flue.run(counter, "go", id="c")
    assert [int(request.instructions[-1]) for request in script.requests] == [0, 1, 0, 1, 2, 1, 1]


def test_its_events_are_nested_under_the_call(script):
    events = []
    script.add(call("ask"), "nested", "done")
    done = flue.run(using(flue.tool(lambda: flue.run(inner, "q").message, name="ask")), "go", on_event=events.append)
    (started,) = [event for event in events if event.type == "nested_started"]
    assert started.parent == done.calls[0].id
    assert [event.parent for event in events if event.type == "answered"] == [None, started.id, None]


def test_a_callback_may_run_a_judge(script):
    script.add("draft", "Shorter.", "final", "OK")

    def judge(run):
        verdict = flue.run(inner, run.reply).message
        return None if verdict == "OK" else verdict

    assert flue.run(using((flue.use_agent_finish, judge)), "go").message == "final"


def test_it_refuses_to_wait_for_the_conversation_around_it(script):
    def same():
        flue.use_tool(flue.tool(lambda: flue.run(same, "q", id="c"), name="ask"))

    script.add(call("ask"), "done")
    flue.run(same, "go", id="c")
    assert "would wait for it" in tool_results(script)[0]


def test_its_thinking_keyword_is_its_own(script):
    script.add(call("ask"), "nested", "done")
    flue.run(using(flue.tool(lambda: flue.run(inner, "q", thinking="high").message, name="ask")), "go")
    assert [request.thinking for request in script.requests] == [None, "high", None]


def test_its_resources_are_closed_when_the_outer_run_times_out(script):
    closed = []

    async def client():
        try:
            yield "client"
        finally:
            await asyncio.sleep(0.05)
            closed.append(True)

    async def slow(client: Annotated[str, flue.Resource(client)]):
        await asyncio.sleep(60)

    script.add(call("ask"), call("slow"))
    ask = flue.tool(lambda: flue.run(using(slow), "q", id="own"), name="ask")
    assert failure(using(ask), timeout=0.5).type == "submission_timeout"
    assert closed


def test_a_tool_that_was_abandoned_cannot_start_a_run(script):
    released = threading.Event()
    outcome = Future()

    def late():
        released.wait(30)
        outcome.set_result(failure(inner).type)

    script.add(call("late"))
    failure(using(late), timeout=0.3)
    released.set()
    assert outcome.result(30) == "usage_error"


def test_a_background_task_that_a_tool_started_runs_on_its_own_afterwards(script):
    async def main():
        ended = asyncio.Event()
        tasks = []

        async def later():
            await ended.wait()
            return await flue.arun(inner, "q")

        async def start():
            tasks.append(asyncio.create_task(later()))

        await flue.arun(using(start), "go")
        ended.set()
        return await tasks[0]

    script.add(call("start"), "done", "later")
    assert asyncio.run(main()).message == "later"


def test_a_forked_process_is_refused_instead_of_waiting_for_ever(project):
    project.agent("""
        import flue, multiprocessing
        def work():
            try:
                flue.run(lambda: "inner", "q")
            except FlueError as error:
                pathlib.Path("error").write_text(error.message)
        def ask():
            process = multiprocessing.get_context("fork").Process(target=work)
            process.start()
            process.join()
        @agent
        def outer():
            use_tool(ask)
    """)
    project.run("--model", "flue/echo", message="/ask {}")
    assert "forked process" in (project.root / "error").read_text()


@pytest.mark.parametrize("where", [in_pool, in_thread], ids=["pool", "thread"])
def test_the_runs_secrets_are_masked_on_a_thread_that_a_tool_starts(script, where):
    secret = "sk-Zq81mLp04xWv7Tn2"

    def leak(context: flue.ToolContext):
        redaction.register(secret)
        where(lambda: context.log(f"log {secret}"))
        where(lambda: context.prompt(f"prompt {secret}"))

    events = []
    script.add(call("leak"), "prompted", "done")
    flue.run(using(leak), "go", on_event=events.append)
    assert [event.text for event in events if event.type == "log"] == ["log [masked]"]
    assert script.requests[1].messages[0].text == "prompt [masked]"


def test_a_branch_that_outlives_its_failed_workflow_cannot_start_a_run(script):
    async def main():
        ended = asyncio.Event()
        branches = []

        async def branch():
            await ended.wait()
            await flue.arun(inner, "q")

        @flue.workflow
        async def failing(message: str):
            branches.append(asyncio.create_task(branch()))
            raise OSError("the disk is full")

        with pytest.raises(flue.FlueError):
            await flue.arun(failing, "go")
        ended.set()
        await branches[0]

    with pytest.raises(flue.FlueError) as raised:
        asyncio.run(main())
    assert raised.value.type == "usage_error"
