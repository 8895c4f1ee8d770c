"""Durable tools, cut off by a cancel and taken up by the next message."""

import asyncio

import pytest

import flue
from tests.support.model import call, say


@pytest.fixture
def run_twice(in_project, model):
    """Runs `body(context, add, stop)` as a durable tool, up to `stop` and then again. Gives its result and state."""

    def run_twice(body):
        async def main():
            async def stop():
                if not first.done():
                    first.cancel()
                    await asyncio.Future()

            @flue.agent
            def worker():
                added, set_added = flue.use_persistent_state("added", [])

                @flue.use_tool
                @flue.tool(durable=True)
                async def work(context: flue.ToolContext):
                    return await body(context, lambda item: set_added(lambda old: [*old, item]), stop)

                return "".join(added) or "nothing"

            first = asyncio.create_task(flue.arun(worker, "first", id="c"))
            await asyncio.wait([first])
            await flue.arun(worker, "second", id="c")

        model.script(call("work"), say("done"))
        asyncio.run(main())
        return *model.said("tool"), *model.said("system")

    return run_twice


def test_writes_in_and_between_steps_count_once(run_twice):
    async def body(context, add, stop):
        add("a")
        await context.step("one", lambda: add("b"))
        add("c")
        await stop()
        await context.step("two", lambda: add("d"))

    assert run_twice(body)[1] == "abcd"


def test_a_step_gives_plain_json_the_first_time_too(run_twice):
    values = []

    async def body(context, add, stop):
        values.append(await context.step("one", lambda: {1: (len(values), "a\0\ud800")}))
        await stop()

    run_twice(body)
    assert values == [{"1": [0, "a\0\ufffd"]}] * 2


def test_a_step_that_raises_is_not_stored_and_may_be_tried_again(run_twice):
    tries = []

    async def body(context, add, stop):
        def flaky():
            tries.append(add("x"))
            return 1 / (len(tries) - 1)

        try:
            await context.step("one", flaky)
        except ZeroDivisionError:
            await context.step("one", flaky)
        await stop()

    assert (run_twice(body)[1], len(tries)) == ("x", 2)


def test_a_repeated_step_name_is_an_error_result(run_twice):
    async def body(context, add, stop):
        for _ in range(2):
            await context.step("one", lambda: None)

    assert "duplicate step name" in run_twice(body)[0]


@pytest.mark.parametrize("name", [7, "a\ud800"])
def test_any_step_name_is_found_again(run_twice, name):
    ran = []

    async def body(context, add, stop):
        await context.step(name, lambda: ran.append(name))
        await stop()
        return "ok"

    assert (run_twice(body)[0], ran) == ("ok", [name])


@pytest.mark.parametrize("cut_inside", [False, True])
def test_the_writes_of_a_step_within_a_step_are_kept(run_twice, cut_inside):
    async def body(context, add, stop):
        async def outer():
            add("a")
            await context.step("inner", lambda: add("b"))
            if cut_inside:
                await stop()
            add("c")

        await context.step("outer", outer)
        await stop()

    assert run_twice(body)[1] == "abc"


@pytest.mark.parametrize("cut", [False, True])
def test_steps_that_run_together_lose_no_write(run_twice, cut):
    async def body(context, add, stop):
        async def stage(item, seconds):
            add(item)
            await asyncio.sleep(seconds)

        await asyncio.gather(context.step("a", lambda: stage("a", 0.03)), context.step("b", lambda: stage("b", 0.01)))
        if cut:
            await stop()

    assert sorted(run_twice(body)[1]) == ["a", "b"]


def test_steps_of_calls_that_run_together_lose_no_write(in_project, model):
    @flue.agent
    def worker():
        count, set_count = flue.use_persistent_state("count", 0)

        @flue.use_tool
        @flue.tool(durable=True, read_only=True)
        async def work(context: flue.ToolContext):
            await context.step("count", lambda: set_count(lambda old: old + 1))
            await asyncio.sleep(0.02)

        return f"Count: {count}"

    model.script(call("work", "work"), say("done"))
    flue.run(worker, "hi")
    assert model.said("system") == ["Count: 2"]


def test_a_result_is_kept_though_showing_its_call_failed(in_project, model):
    @flue.agent
    def worker():
        flue.use_tool(flue.tool(name="work")(lambda: "worked"))

    def show(event):
        if type(event).__name__ == "ToolStarted":
            raise OSError("no screen")

    model.script(call("work"), say("done"))
    with pytest.raises(flue.FlueError):
        flue.run(worker, "hi", id="c", on_event=show)
    flue.run(worker, "again", id="c")
    assert model.said("tool") == ["worked"]


def test_a_record_that_could_not_be_read_back_is_not_stored(in_project):
    class Careless(flue.Model):
        async def answer(self, request, draft):
            draft.text("done").vendor = "not a dict"

    with pytest.raises(flue.FlueError, match=r"cannot be stored.*vendor"):
        flue.run(lambda: None, "hi", id="c", model=Careless())
    assert flue.run(lambda: None, "again", id="c", model="flue/echo").message == "again"


def test_a_durable_call_goes_on_with_the_message_that_caused_it(project, model):
    project.write("it's.txt", "one\ntwo\n")
    project.write("scan.png", b"\x89PNG\r\n\x1a\n" + bytes(20))
    project.agent("""
        @agent
        def archivist():
            delivery = use_delivery()

            @use_tool
            @tool(durable=True)
            def archive():
                with open("seen", "a") as seen:
                    print(delivery, file=seen)
                if "CRASH" in os.environ:
                    os.kill(os.getpid(), 9)

            return delivery.text
    """)
    model.script(call("archive"), say("done"))
    project.run("--id", "c", "--attach-file", "it's.txt", "--attach-image", "scan.png", env={"CRASH": 1})
    project.run("--id", "c", message="second", env={"CRASH": 1})
    assert (project.run("--id", "c", message="third").reply, model.said("system")) == ("done", ["third"])
    seen = (project.root / "seen").read_text().splitlines()
    assert seen == [seen[0]] * 3 and "text='hi'" in seen[0] and "scan.png" in seen[0]


def test_a_durable_call_that_a_limit_stops_is_taken_up_again(project, model):
    project.agent("""
        @tool(durable=True)
        def publish(context: ToolContext):
            return [context.step(name, lambda: context.prompt(name)) for name in ("draft", "polish")]

        @agent
        def writer(): use_tool(publish)
    """)
    model.script(call("publish"), say("drafted"), say("polished"), say("done"))
    project.run("--id", "c", "--key", "k", "--max-turns", "2").error("limit_exceeded")
    assert project.run("--id", "c", "--key", "k").reply == "done"
    assert model.said("tool") == ['["drafted","polished"]']


def test_a_durable_call_that_a_limit_stops_before_any_step_does_not_hold_up_the_next_message(project, model):
    project.agent("""
        @tool(durable=True)
        def publish(context: ToolContext): return [context.prompt("more") for _ in range(9)]

        @agent
        def writer(): use_tool(publish)
    """)
    model.script(call("publish"), say("done"))
    project.run("--id", "c", "--max-turns", "2").error("limit_exceeded")
    assert project.run("--id", "c", "--max-turns", "2").reply == "done"
