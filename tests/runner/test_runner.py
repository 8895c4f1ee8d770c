"""The Runner, its middleware and its streams."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated

import pytest

import flue
from flue.testing import call
from tests.support.library import failure, using


def loop_recorder(loops):
    async def look():
        loops.append(asyncio.get_running_loop())

    return using(look)


def test_calls_that_follow_one_another_share_an_event_loop(script):
    loops = []
    script.add(*[call("look"), "done"] * 2)
    for _ in range(2):
        flue.run(loop_recorder(loops), "go")
    assert loops[0] is loops[1]


def test_a_runner_serves_several_threads_on_one_loop(in_project):
    loops = []
    with flue.Runner(model="flue/echo") as runner, ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: runner.run(loop_recorder(loops), "/look {}"), range(12)))
    assert (len(results), len(set(loops))) == (12, 1)


def test_a_runner_keeps_a_store_in_memory_between_runs(in_project):
    with flue.Runner(model="flue/echo", db=":memory:") as runner:
        assert [runner.run(using(), "hi", id="c").created for _ in range(2)] == [True, False]


def test_middleware_wraps_agents_model_calls_and_tool_calls(script):
    seen = []

    class Watch(flue.Middleware):
        async def run(self, agent_run, proceed):
            seen.append(agent_run.agent.name)
            await proceed(agent_run)

        async def model_call(self, call, proceed):
            seen.append(call.model.name)
            return await proceed(call)

        async def tool_call(self, invocation, proceed):
            seen.append(invocation.call.name)
            return await proceed(invocation)

    script.add(call("look"), "done")
    with flue.Runner(middleware=[Watch()]) as runner:
        runner.run(loop_recorder([]), "go")
    assert seen == ["agent", "flue/scripted", "look", "flue/scripted"]


def test_a_stream_gives_the_events_and_then_the_result(script):
    async def main():
        async with flue.stream(using(), "go", result=int) as run:
            return [event.text async for event in run if event.type == "tool_call_delta"], run.result.result

    script.add(call("finish", value=7))
    assert asyncio.run(main()) == (['{"value":7}'], 7)


def test_a_stream_of_a_failed_run_raises(script):
    async def main():
        async with flue.stream(using(), "go") as run:
            async for _ in run:
                pass

    with pytest.raises(flue.FlueError, match="run out"):
        asyncio.run(main())


def test_leaving_a_stream_early_aborts_the_run(script):
    events = []

    async def main():
        async def wait():
            await asyncio.sleep(30)

        async with flue.stream(using(wait), "go", on_event=events.append) as run:
            async for event in run:
                if event.type == "tool_started":
                    break

    script.add(call("wait"))
    asyncio.run(main())
    assert events[-1].envelope.outcome == "aborted"


def test_errors_name_keywords_and_not_flags(script):
    assert failure(using(), key="k").message == "key= belongs to a conversation; name it with id="


def test_a_retry_takes_the_value_of_a_step_whose_thread_outlived_the_timeout(script):
    charges = []

    def charge():
        charges.append("begun")
        time.sleep(1)
        return "receipt"

    pay = flue.tool(lambda context: context.step("charge", charge), name="pay", durable=True)
    pay.__wrapped__.__annotations__["context"] = flue.ToolContext
    script.add(call("pay"), "done")
    assert failure(using(pay), id="c", key="k", timeout=0.4).type == "submission_timeout"
    assert flue.run(using(pay), "go", id="c", key="k").calls[0].result == "receipt"
    assert charges == ["begun"]


def test_a_runner_keeps_its_store_from_one_event_loop_to_the_next(in_project):
    with flue.Runner(db=":memory:", model="flue/echo") as runner:
        runs = [asyncio.run(runner.arun(using(), "hi", id="c")) for _ in range(2)]
    assert [run.created for run in runs] == [True, False]


def test_a_runner_closes_the_resources_of_its_sync_and_async_calls(in_project):
    events = []

    async def client():
        loop = asyncio.get_running_loop()
        yield loop
        events.append(asyncio.get_running_loop() is loop)

    async def use(loop: Annotated[object, flue.Resource(client, scope="process")]):
        return asyncio.get_running_loop() is loop

    async def main():
        async with flue.Runner(model="flue/echo") as runner:
            first = await asyncio.to_thread(runner.run, using(use), "/use {}")
            second = await runner.arun(using(use), "/use {}")
        return [first.message, second.message]

    assert asyncio.run(main()) == ["true", "true"]
    assert events == [True, True]


def test_leaving_a_stream_at_its_last_event_keeps_the_result(script):
    async def client():
        yield
        await asyncio.sleep(0.05)

    async def use(client: Annotated[object, flue.Resource(client, scope="process")]): ...

    async def main():
        async with flue.stream(using(use), "go") as run:
            async for event in run:
                if event.type == "settled":
                    break
        return run.result

    script.add(call("use"), "done")
    assert asyncio.run(main()).message == "done"
