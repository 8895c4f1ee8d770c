"""Values that flue opens for tools, and closes."""

import asyncio
import sqlite3
from contextlib import asynccontextmanager, closing, contextmanager
from typing import Annotated

import pytest

import flue
from flue.testing import call
from tests.support.library import failure, using


@pytest.fixture
def log():
    return []


@pytest.fixture
def database(log):
    def database():
        with closing(sqlite3.connect(":memory:")) as connection:
            log.append("open")
            yield connection
        log.append("closed")

    return database


def query_tool(factory, scope="run"):
    def query(db: Annotated[sqlite3.Connection, flue.Resource(factory, scope=scope)], context: flue.ToolContext) -> int:
        return db.execute("select 3").fetchone()[0] + context.step("more", lambda: db.execute("select 4").fetchone()[0])

    return flue.tool(query, read_only=True)


def test_a_connection_is_opened_once_and_used_on_its_own_thread(script, database, log):
    script.add([call("query"), call("query")], call("query"), "done")
    assert [made.result for made in flue.run(using(query_tool(database)), "go").calls] == ["7"] * 3
    assert log == ["open", "closed"]
    assert script.requests[0].tools[0].parameters["properties"] == {}


def test_an_unused_resource_is_not_opened(script, database, log):
    script.add("done")
    flue.run(using(query_tool(database)), "go")
    assert log == []


def test_it_is_closed_after_a_timeout(script, database, log):
    async def wait():
        await asyncio.sleep(30)

    script.add(call("query"), call("wait"))
    assert failure(using(query_tool(database), wait), timeout=0.5).type == "submission_timeout"
    assert log == ["open", "closed"]


async def async_function():
    return "value"


async def async_generator():
    yield "value"


def generator():
    yield "value"


@pytest.mark.parametrize(
    "factory",
    [
        lambda: "value",
        async_function,
        generator,
        async_generator,
        contextmanager(generator),
        asynccontextmanager(async_generator),
    ],
)
def test_every_kind_of_factory_works(script, factory):
    async def get(value: Annotated[str, flue.Resource(factory)]) -> str:
        return value

    script.add(call("get"), "done")
    assert flue.run(using(get), "go").calls[0].result == "value"


def test_a_process_resource_lasts_as_long_as_the_runner(script, database, log):
    script.add(*[call("query"), "done"] * 2)
    with flue.Runner() as runner:
        for _ in range(2):
            assert runner.run(using(query_tool(database, "process")), "go").calls[0].result == "7"
        assert log == ["open"]
    assert log == ["open", "closed"]


@pytest.mark.parametrize("scope", ["run", "process"])
def test_a_nested_run_does_not_wait_for_the_thread_of_its_caller(script, database, scope):
    def ask(db: Annotated[sqlite3.Connection, flue.Resource(database, scope=scope)]) -> str:
        return flue.run(using(query_tool(database, scope)), "q").calls[0].result

    script.add(call("ask"), call("query"), "nested", "done")
    assert flue.run(using(ask), "go", timeout=20).calls[0].result == "7"


@pytest.mark.parametrize("fake", ["fake", lambda: "fake"], ids=["value", "factory"])
def test_a_test_replaces_it(script, database, log, fake):
    def get(db: Annotated[object, flue.Resource(database)]) -> str:
        return db

    script.add(call("get"), "done")
    assert flue.run(using(get), "go", resources={database: fake}).calls[0].result == "fake"
    assert log == []


def fails_to_open():
    raise OSError("no server")


def fails_to_close():
    yield sqlite3.connect(":memory:")
    raise OSError("no server")


@pytest.mark.parametrize(("factory", "step"), [(fails_to_open, "open"), (fails_to_close, "close")])
def test_a_resource_that_fails_fails_the_run(script, factory, step):
    script.add(call("query"), "done")
    error = failure(using(query_tool(factory)))
    assert error.type == "agent_error"
    assert f"the resource {factory.__name__} failed to {step}" in error.message


def test_a_factory_that_each_render_makes_anew_is_opened_once(script):
    def agent():
        @flue.use_tool
        def note(notes: Annotated[list, flue.Resource(lambda: [])]) -> int:  # noqa: PIE807
            notes.append("x")
            return len(notes)

    script.add(call("note"), call("note"), "done")
    assert [one.result for one in flue.run(agent, "go").calls] == ["1", "2"]


def test_a_timeout_during_closing_is_a_timeout(script):
    async def stuck():
        yield
        await asyncio.sleep(30)

    async def use(value: Annotated[object, flue.Resource(stuck)]): ...

    script.add(call("use"), "done")
    error = failure(using(use), timeout=0.5)
    assert error.type == "submission_timeout"
    assert error.result.usage.seconds < 20


class Mailer:
    sent = "for real"


def test_a_resource_can_be_replaced_by_its_type(script):
    def send(mailer: Annotated[Mailer, flue.Resource(lambda: Mailer())]) -> str:
        return mailer.sent

    fake = Mailer()
    fake.sent = "nowhere"
    script.add(call("send"), "Done.")
    assert flue.run(using(send), "go", resources={Mailer: fake}).calls[0].result == "nowhere"


def test_a_resource_without_a_factory_is_not_offered_to_the_model():
    def send(mailer: Annotated[Mailer, flue.Resource]) -> None: ...

    assert "write Resource(factory)" in failure(using(send)).message
