"""Each kind of callable as a tool. Annotations are quoted here, as they are in many projects."""

from __future__ import annotations

import functools
import sqlite3
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Literal, NotRequired, TypedDict, Unpack

import pydantic
import pytest

import flue
from flue import FlueError, agent, tool, use_persistent_state, use_subagent, use_tool
from flue.testing import call, render

if TYPE_CHECKING:
    from sqlite3 import Connection, Cursor

    from flue import ToolContext


def offering(function):
    return render(lambda: use_tool(function) and None)


def logged(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


def search(text: str, limit: int = 3) -> Cursor:
    """Look it up."""
    return [text, limit]


def search_in(db: Connection, text: str, limit: int = 3):
    """Look it up."""
    return [text, limit]


async def search_later(context: ToolContext, text: str, /, *, limit: int = 3):
    """Look it up."""
    return await context.step("search", lambda: [text, limit])


def search_slowly(text: str, limit: int = 3):
    """Look it up."""
    yield from (text, limit)


async def stream_search(text: str, limit: int = 3):
    """Look it up."""
    yield text
    yield limit


def search_by_field(text: str = pydantic.Field(), limit: int = pydantic.Field(3)):
    """Look it up."""
    return [text, limit]


class Index:
    def __call__(self, text: str, limit: int = 3):
        """Look it up."""
        return [text, limit]

    @tool(name="find", read_only=True)
    def marked(self, text: str, limit: int = 3):
        """Look it up."""
        return [text, limit]

    @classmethod
    async def shared(cls, text: str, limit: int = 3):
        """Look it up."""
        return [text, limit]


@pytest.mark.parametrize(
    ("function", "name"),
    [
        (search, "search"),
        (logged(search), "search"),
        (functools.cache(search), "search"),
        (search_later, "search_later"),
        (logged(search_later), "search_later"),
        (search_slowly, "search_slowly"),
        (stream_search, "stream_search"),
        (search_by_field, "search_by_field"),
        (functools.partial(search_in, None), "search_in"),
        (functools.partial(search_in, db=None), "search_in"),
        (functools.update_wrapper(functools.partial(search_in, None), search_in), "search_in"),
        (tool(functools.partial(search_in, None), read_only=True), "search_in"),
        (functools.partial(tool(search_in, name="find"), None), "find"),
        (tool(tool(search, name="find"), read_only=True), "find"),
        (Index(), "Index"),
        (tool(Index(), name="find"), "find"),
        (Index().marked, "find"),
        (Index.shared, "shared"),
    ],
)
def test_any_callable_gives_the_same_tool(function, name):
    view = offering(function)
    assert view.tools[name].description == "Look it up."
    assert view.tools[name].parameters == {
        "type": "object",
        "properties": {"text": {"type": "string"}, "limit": {"type": "integer", "default": 3}},
        "required": ["text"],
        "additionalProperties": False,
    }
    assert view.call(name, text="a") == ["a", 3]
    assert view.call(name, text="a", limit=5) == ["a", 5]


@pytest.mark.parametrize(
    "rest", ["Never add twice.", "Returns:\n    The sum.", "Limits\n------\nNone.", ":returns: The sum."]
)
@pytest.mark.parametrize(
    "section",
    [
        "Args:\n    a (int): A number.\n\n    b: A number.",
        "Parameters\n----------\na, b : int\n    A number.",
        ":param int a: A number.\n:param b: A number.\n:type b: int",
    ],
)
def test_a_docstring_describes_the_parameters_and_loses_nothing_else(section, rest):
    def add(a: int, b: int): ...

    add.__doc__ = f"Add them.\n\nMind this: it is exact.\n\n{section}\n\n{rest}"
    spec = offering(add).tools["add"]
    assert spec.description == f"Add them.\n\nMind this: it is exact.\n\n{rest}"
    assert [field["description"] for field in spec.parameters["properties"].values()] == ["A number."] * 2


@dataclass
class Item:
    price: int


def test_annotations_may_name_local_values_and_follow_the_state():
    @agent
    def shop():
        stock, set_stock = use_persistent_state("stock", ["tea", "jam"])
        Left = Literal[tuple(stock)]

        @dataclass
        class Item:
            name: str

        @use_tool
        def sell(name: Annotated[Left, "What is left."]):
            set_stock(lambda old: [other for other in old if other != name])

        @use_tool
        def order(item: Item): ...

    view = render(shop)
    assert view.tools["order"].parameters["properties"]["item"]["required"] == ["name"]
    view.call("sell", name="tea")
    expected = {"type": "string", "enum": ["jam"], "description": "What is left."}
    assert view.tools["sell"].parameters["properties"]["name"] == expected


def test_tools_from_one_factory_keep_their_own_types():
    def converter(kind):
        def convert(value: kind):
            return kind, value

        return convert

    assert [offering(converter(kind)).call("convert", value="1")[1] for kind in (int, str)] == [1, "1"]


class Filters(TypedDict):
    owner: str
    page: NotRequired[int]


def test_unpacked_keywords_are_parameters():
    def issues(**filters: Unpack[Filters]):
        return filters

    assert offering(issues).call("issues", owner="me", page="2") == {"owner": "me", "page": 2}


def test_a_models_usual_slips_are_forgiven():
    def plan(steps: list[Item], count: int = 1, note: str = ""):
        return steps, count, note

    assert offering(plan).call("plan", steps='[{"price": 1}]', count=None, note="[1]") == ([Item(1)], 1, "[1]")


def test_every_wrong_argument_is_named_and_a_bound_one_cannot_be_replaced():
    with pytest.raises(Exception, match="Invalid arguments") as caught:
        offering(functools.partial(search_in, db=None)).call("search_in", db="other", limit="many")
    assert str(caught.value) == (
        "Invalid arguments: missing required field `text`; unknown field `db` (the fields: text, limit);"
        " Expected `int`, got `str` - at `$.limit`"
    )


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda text: text, r"@tool\(name="),
        (tool(lambda *args, **kwargs: None, name="wrapper"), "functools.wraps"),
        (search_in, "parameter 'db'.*not only for type checkers"),
    ],
)
def test_a_function_that_cannot_serve_says_why(function, words):
    with pytest.raises(FlueError, match=words):
        offering(function)


def test_a_partial_serves_as_an_agent_and_a_subagent():
    def reviewer(topic):
        """Reviews a change."""
        return f"Review the {topic}."

    security = functools.partial(reviewer, "security")
    assert (agent(security).name, render(security).instructions) == ("reviewer", "Review the security.")
    assert render(lambda: use_subagent(security) and None).subagents == {"reviewer": "Reviews a change."}


def test_a_factorys_annotation_is_not_taken_from_the_agents_local_of_that_name():
    def creator(kind):
        def create(item: kind): ...

        return create

    def shop():
        create = creator(Item)
        for kind in (int,):  # noqa: B007
            use_tool(create)

    with pytest.raises(FlueError, match="name 'kind' is not defined"):
        render(shop)


def test_a_cursor_of_rows_reaches_the_model_as_json(in_project, flue_model):
    def query():
        database = sqlite3.connect(":memory:")
        database.row_factory = sqlite3.Row
        return database.execute("SELECT 1 AS id")

    flue_model.add(call("query"), "done")
    flue.run(lambda: use_tool(query) and None, "go")
    assert flue_model.requests[-1].messages[-1].text == '[{"id":1}]'
