"""Each kind of type, as a tool's parameter, as a result and as creation data."""

import dataclasses
import datetime
import enum
from dataclasses import dataclass, field
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Generic, Literal, NamedTuple, NewType, NotRequired, TypedDict, TypeVar

import jsonschema
import msgspec
import pydantic
import pytest

import flue
from flue import FlueError, use_initial_data, use_result, use_tool
from flue.schemas.schema import schema_for
from flue.testing import ScriptedModel, call, render

T = TypeVar("T")


@dataclass
class Note:
    title: Annotated[str, "In a few words."]
    tags: list[str] = field(default_factory=list)


@dataclass
class Link:
    url: str
    saved_in: Path = Path("links")


@dataclass
class Tree:
    children: list["Tree"]


@dataclass
class Page(Generic[T]):
    items: list[T]


@dataclass
class Age:
    years: int

    def __post_init__(self):
        assert self.years >= 0, "not born yet"


class Query(TypedDict):
    text: str
    limit: NotRequired[int]


class Point(NamedTuple):
    x: int
    y: int


class Add(msgspec.Struct, tag=True, rename="camel"):
    line_number: Annotated[int, msgspec.Meta(gt=0)]


class Drop(msgspec.Struct, tag=True):
    pass


class Booking(pydantic.BaseModel, strict=True):
    day: datetime.date
    seats: int = pydantic.Field(gt=0, alias="seatCount")


class Comment(pydantic.BaseModel):
    replies: list["Comment"]


@pydantic.dataclasses.dataclass
class Price:
    cents: int = pydantic.Field(ge=0)


@dataclass
class Trip:
    booking: Booking


class Level(enum.Enum):
    LOW = "low"
    HIGH = "high"


class Colour(enum.Enum):
    RED = enum.auto()
    GREEN = enum.auto()


BOOKING = {"day": "2030-01-02", "seatCount": 2}
BOOKED = Booking(day=datetime.date(2030, 1, 2), seatCount=2)

# The type, JSON that fits, what it becomes, and JSON that does not fit.
CASES = [
    (Note, {"title": "a"}, Note("a"), {"tags": []}),
    (Link, {"url": "u"}, Link("u"), {"url": 1}),
    (Note | Link, {"url": "u"}, Link("u"), {"neither": 1}),
    (list[Note | Link], [{"title": "a"}, {"url": "u"}], [Note("a"), Link("u")], [1]),
    (Tree, {"children": [{"children": []}]}, Tree([Tree([])]), {"children": [{}]}),
    (Page[Note], {"items": [{"title": "a"}]}, Page([Note("a")]), {"items": [1]}),
    (Age, {"years": 1}, Age(1), {"years": -1}),
    (Query, {"text": "a"}, {"text": "a"}, {"limit": 1}),
    (Point, [1, 2], Point(1, 2), [1]),
    (Add | Drop, {"type": "Add", "lineNumber": 1}, Add(1), {"type": "Add", "lineNumber": 0}),
    (Booking, BOOKING, BOOKED, BOOKING | {"seatCount": 0}),
    (Booking | Comment, {"replies": []}, Comment(replies=[]), {}),
    (Comment, {"replies": [{"replies": []}]}, Comment(replies=[Comment(replies=[])]), {"replies": [{}]}),
    (Trip, {"booking": BOOKING}, Trip(BOOKED), {"booking": {}}),
    (Price, {"cents": 1}, Price(1), {"cents": -1}),
    (pydantic.PositiveInt, 1, 1, 0),
    (pydantic.HttpUrl, "https://example.com/", pydantic.HttpUrl("https://example.com/"), "nowhere"),
    (Level, "low", Level.LOW, "LOW"),
    (Colour, 2, Colour.GREEN, 3),
    (Literal["b", "a"], "a", "a", "c"),
    (NewType("UserId", int), 1, 1, "one"),
    (dict[int, set[str]], {"1": ["a"]}, {1: {"a"}}, {"one": []}),
    (tuple[int, str], [1, "a"], (1, "a"), ["a", 1]),
    (list[int] | list[str], ["a"], ["a"], [[]]),
    (str | Path, "a", "a", []),
    (Path, "a/b", Path("a/b"), 1),
    (Decimal, "1.10", Decimal("1.10"), "much"),
    (datetime.datetime, "2030-01-02T03:04:05", datetime.datetime(2030, 1, 2, 3, 4, 5), "soon"),
]
every_case = pytest.mark.parametrize(("kind", "fitting", "expected", "unfit"), CASES, ids=[str(c[0]) for c in CASES])


def with_parameter(kind):
    def take(it: kind):
        return it

    return render(lambda: use_tool(take) and None)


@every_case
def test_as_a_parameter(kind, fitting, expected, unfit):
    view = with_parameter(kind)
    jsonschema.validate({"it": fitting}, view.tools["take"].parameters)
    assert view.call("take", it=fitting) == expected
    with pytest.raises(Exception, match=r"(?s)Invalid arguments: .*`\$\.it"):
        view.call("take", it=unfit)


@every_case
def test_as_a_result(in_project, kind, fitting, expected, unfit):
    def hand_over(value):
        def reply(request):
            schema = request.tools[0].parameters
            boxed = schema.get("required") == ["value"]
            jsonschema.validate({"value": fitting} if boxed else fitting, schema)
            return call("finish", value=value) if boxed else call("finish", **value)

        return reply

    script = ScriptedModel(hand_over(unfit), hand_over(fitting))
    assert flue.run(lambda: use_result(kind), "go", model=script, db=":memory:").result == expected
    assert "not valid" in script.requests[-1].messages[-1].text


@every_case
def test_as_creation_data(kind, fitting, expected, unfit):
    def show():
        return repr(use_initial_data(kind))

    assert render(show, data=fitting).instructions == repr(expected)
    with pytest.raises(FlueError, match="does not fit"):
        render(show, data=unfit)


def test_a_schema_keeps_what_the_author_wrote():
    assert schema_for(Literal["low", "medium", "high"]).schema == {"type": "string", "enum": ["low", "medium", "high"]}
    assert schema_for(Literal["high", "medium", "low"]).schema["enum"] == ["high", "medium", "low"]
    assert schema_for(Colour).schema == {"type": "integer", "enum": [1, 2], "description": "1 is RED, 2 is GREEN"}
    assert schema_for(Note).schema["properties"]["title"] == {"type": "string", "description": "In a few words."}
    assert "$ref" not in str(schema_for(Trip).schema)

    class Form(pydantic.BaseModel):
        properties: dict[str, str] = {"title": "kept"}

    assert schema_for(Form).schema["properties"]["properties"]["default"] == {"title": "kept"}


def test_types_that_all_refer_to_each_other_give_a_small_schema():
    kinds = [dataclasses.make_dataclass(f"Node{n}", [(f"to{m}", int) for m in range(12)]) for n in range(12)]
    for kind in kinds:
        kind.__annotations__ = {f"to{number}": other | None for number, other in enumerate(kinds)}
    assert len(schema_for(kinds[0]).schema["$defs"]) == 12


def test_each_enum_of_numbers_explains_its_own():
    Size = enum.Enum("Size", "SMALL LARGE")
    fields = [("colour", Colour), ("size", Annotated[Size, "How big."]), ("rank", Literal[1, 2])]
    properties = schema_for(dataclasses.make_dataclass("Shirt", fields)).schema["properties"]
    expected = ["1 is RED, 2 is GREEN", "How big. (1 is SMALL, 2 is LARGE)", None]
    assert [field.get("description") for field in properties.values()] == expected
    parameters = with_parameter(Annotated[Size, "How big."]).tools["take"].parameters
    assert parameters["properties"]["it"]["description"] == expected[1]


def test_a_field_that_init_does_not_take_is_not_offered():
    @dataclass
    class Order:
        count: Annotated[int, msgspec.Meta(ge=1)]
        approved: bool = field(init=False, default=False)

    assert list(schema_for(Order).schema["properties"]) == ["count"]
    assert dataclasses.astuple(schema_for(Order).convert({"count": 1})) == (1, False)


def test_creation_data_is_refused_only_where_json_would_change_its_meaning(in_project):
    def run(kind, default, value):
        return flue.run(lambda: None, "go", data=pydantic.create_model("Data", it=(kind, default))(it=value))

    assert run(dict, ..., {"at": (1, 2)}).outcome == "completed"
    for case in (pydantic.SecretStr, ..., "made-up"), (int, pydantic.Field(0, serialization_alias="other"), 7):
        with pytest.raises(FlueError, match="does not survive a JSON round trip"):
            run(*case)


class Connection:
    pass


@pytest.mark.parametrize(
    ("kind", "words"),
    [
        (Connection, "JSON cannot express Connection"),
        (list[Connection], "JSON cannot express"),
        ("Missing", "name 'Missing' is not defined"),
        (
            dataclasses.make_dataclass("Yes", [("why", str)]) | dataclasses.make_dataclass("No", [("why", str)]),
            "same f",
        ),
        (tuple[Add, pydantic.PositiveInt], "only pydantic checks"),
    ],
)
def test_a_type_that_cannot_work_names_the_tool_the_parameter_and_the_line(kind, words):
    with pytest.raises(FlueError, match=rf"test_types\.py:\d+: TypeError: tool 'take': parameter 'it': .*{words}"):
        with_parameter(kind)


class Measurement(pydantic.BaseModel):
    size: float


@pytest.mark.parametrize("text", ["NaN", "inf", "-Infinity", "1e999"])
@pytest.mark.parametrize("kind", [dict[str, float], dict[str, float | None], Measurement])
def test_a_quoted_number_that_json_cannot_hold_is_refused(kind, text):
    with pytest.raises(ValueError, match="finite number in `size`"):
        schema_for(kind).from_model({"size": text})


def test_nan_is_text_where_text_is_allowed():
    assert schema_for(list[float | str]).from_model(["NaN"]) == ["NaN"]
