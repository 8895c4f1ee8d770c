"""`render` calls a tool as a run does."""

from typing import Annotated

import pytest

import flue
from flue.testing import ScriptedModel, call, render


def in_a_run(agent, tool, *replies, **keywords):
    model = ScriptedModel(call(tool), *replies, "done")
    return flue.run(agent, "hi", model=model, **keywords).calls[0].result


def in_a_render(agent, tool, *replies, **keywords):
    return render(agent, model=ScriptedModel(*replies), **keywords).call(tool)


@pytest.fixture(params=[in_a_run, in_a_render])
def call_tool(request, in_project):
    return request.param


@pytest.fixture
def log():
    return []


@pytest.fixture
def connection(log):
    def connection():
        log.append("opened")
        yield "real"
        log.append("closed")

    return connection


@pytest.fixture
def querying(connection, log):
    def query(db: Annotated[str, flue.Resource(connection)]) -> str:
        log.append("used")
        return db

    return lambda: flue.use_tool(query) and None


def test_a_resource_is_closed_after_its_use(call_tool, querying, log):
    assert call_tool(querying, "query") == "real"
    assert log == ["opened", "used", "closed"]


def test_a_resource_can_be_replaced(call_tool, querying, connection, log):
    assert call_tool(querying, "query", resources={connection: "fake"}) == "fake"
    assert log == ["used"]


def test_a_run_inside_a_tool_uses_the_script(call_tool):
    def writer():
        flue.use_model("anthropic/claude-sonnet-4-6")

    def draft() -> str:
        return flue.run(writer, "Write.").message

    def agent():
        flue.use_tool(draft)

    assert call_tool(agent, "draft", "A draft.") == "A draft."


def test_a_nested_run_with_an_id_keeps_its_history(call_tool):
    def chat() -> str:
        flue.run(lambda: None, "One.", id="c")
        return flue.run(lambda: None, "Two.", id="c").message

    def agent():
        flue.use_tool(chat)

    assert call_tool(agent, "chat", "ok", lambda request: str(len(request.messages))) == "3"


def test_a_step_gives_its_value_as_json(call_tool):
    def work(context: flue.ToolContext) -> str:
        return repr(context.step("pair", lambda: (1, 2)))

    def agent():
        flue.use_tool(work)

    assert call_tool(agent, "work") == "[1, 2]"
