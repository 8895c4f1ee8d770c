"""The rules for a model's JSON and for creation data."""

import copy
import json
from dataclasses import dataclass, field
from typing import Any, Literal, TypedDict

import msgspec
import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st

from flue.schemas.json_schema import JsonSchema
from flue.schemas.leniency import loosen
from flue.schemas.schema import schema_for


@dataclass
class Finding:
    line: int
    tags: list[str] = field(default_factory=list)
    dry_run: bool = False


class Review(pydantic.BaseModel, strict=True):
    findings: list[Finding]
    score: float = 0.5
    note: str | None = "none"


class Query(TypedDict):
    text: str


class Wrapper(msgspec.Struct):
    review: Review


@dataclass
class Approve:
    comment: str = ""


@dataclass
class Reject:
    reason: str
    severity: Literal["low", "high"] = "low"


class Closed(pydantic.BaseModel):
    verdict: Approve | Reject


class Open(pydantic.BaseModel, extra="allow"):
    closed: Closed


@pytest.mark.parametrize(
    ("kind", "value", "expected"),
    [
        (Finding, {"line": "3", "tags": '["a"]', "dry_run": "true"}, Finding(3, ["a"], True)),
        (Finding, '{"line": 3, "tags": null}', Finding(3)),
        (Review, {"findings": ['{"line": "3"}'], "score": None}, Review(findings=[Finding(3)])),
        (Review, {"findings": [], "note": None}, Review(findings=[], note=None)),
        (dict[str, list[int]], {"a": '["1"]'}, {"a": [1]}),
        (tuple[int, str], ["1", "2"], (1, "2")),
        (Literal[1, 2], "2", 2),
        (list[int] | None, "[1]", [1]),
        (Approve | Reject, {"reason": "r", "severity": None}, Reject("r")),
    ],
)
def test_a_harmless_slip_is_repaired_at_any_depth(kind, value, expected):
    assert schema_for(kind).from_model(value) == expected


@pytest.mark.parametrize(
    ("kind", "value"),
    [(str, "[1]"), (Any, "1"), (int | str, "1"), (list[int] | list[str], ["1"]), (dict[str, Any], {"a": None})],
)
def test_a_value_that_fits_is_not_repaired(kind, value):
    assert schema_for(kind).from_model(value) == value


@pytest.mark.parametrize(
    ("kind", "value", "fields"),
    [
        (Finding, {"line": 1, "typo": 1}, "line, tags, dry_run"),
        (Review, {"findings": [{"line": 1, "typo": 1}]}, "line, tags, dry_run"),
        (Wrapper, {"review": {"findings": [], "typo": 1}}, "findings, score, note"),
        (list[Query] | None, '[{"text": "a", "typo": 1}]', "text"),
        (Approve | Reject, {"reason": "r", "typo": 1}, "reason, severity"),
        (Open, {"closed": {"verdict": {"comment": "c", "typo": 1}}}, "comment"),
    ],
)
def test_an_unknown_field_is_refused_with_the_known_ones(kind, value, fields):
    with pytest.raises(ValueError, match=rf"unknown field `typo`.*\(the fields: {fields}\)"):
        schema_for(kind).from_model(value)


def test_a_type_that_allows_extra_fields_keeps_them():
    assert schema_for(Open).from_model({"closed": {"verdict": {}}, "more": 1}).model_extra == {"more": 1}


@pytest.mark.parametrize(
    ("kind", "wrap"),
    [(Approve | Reject, lambda it: it), (Open, lambda it: {"closed": {"verdict": it}, "more": 1})],
    ids=["alone", "beside extra fields"],
)
def test_a_union_member_that_fails_is_not_taken_for_another(kind, wrap):
    with pytest.raises(ValueError, match="severity"):
        schema_for(kind).from_model(wrap({"reason": "r", "severity": "urgent"}))


def test_null_for_a_required_field_is_refused():
    with pytest.raises(ValueError, match="line"):
        schema_for(Finding).from_model({"line": None})


def test_a_json_schema_decides_about_unknown_fields_itself():
    schema = {"type": "object", "properties": {"n": {"type": "integer"}}}
    assert JsonSchema(schema, "it").from_model({"n": "1", "more": 2}) == {"n": 1, "more": 2}
    with pytest.raises(ValueError, match="more"):
        JsonSchema(schema | {"additionalProperties": False}, "it").from_model({"more": 2})


def test_references_are_followed():
    schema = {"properties": {"a": {"$ref": "#/definitions/a~1b"}}, "definitions": {"a/b": {"type": "array"}}}
    assert loosen({"a": "[1]"}, schema) == {"a": [1]}


def test_nested_unions_take_no_exponential_time():
    member = {"properties": {"next": {"$ref": "#"}, "n": {"type": "integer"}}}
    value = {"n": 1}
    for _ in range(40):
        value = {"next": value}
    assert loosen(value, {"anyOf": [member, dict(member), dict(member)]}) == value


words = st.sampled_from(["type", "properties", "items", "anyOf", "$ref", "#", "enum", "required", "string", "object"])
any_json = st.recursive(
    st.none() | st.booleans() | st.integers() | words,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(words, inner, max_size=3),
)


@given(any_json, any_json)
def test_no_schema_makes_loosen_fail_or_change_its_argument(value, schema):
    before = copy.deepcopy(value)
    json.dumps(loosen(value, schema))
    assert value == before


@pytest.mark.parametrize("name", ["dryRun", "DRY_RUN", "dry-run"])
def test_a_misspelt_field_of_creation_data_is_refused_with_both_names(name):
    with pytest.raises(ValueError, match=rf"`{name}` in `findings.0`.*`dry_run`"):
        schema_for(Review).from_data({"findings": [{"line": 1, name: True}]})


@pytest.mark.parametrize("more", [{"sender": {"login": "a"}}, {"dry_run": False, "dryRun": True}])
def test_other_unknown_fields_of_creation_data_are_ignored(more):
    assert schema_for(Finding).from_data({"line": 1} | more) == Finding(1)


def test_a_spelling_that_the_type_accepts_is_tried_once_for_all_items():
    conversions = []

    class Task(pydantic.BaseModel, populate_by_name=True):
        dry_run: bool = pydantic.Field(False, alias="dryRun")

        def model_post_init(self, context):
            conversions.append(self)

    assert len(schema_for(list[Task]).from_data([{"dry_run": True} for _ in range(200)])) == 200
    assert len(conversions) <= 3 * 200


def test_a_spelling_that_the_type_accepts_is_no_misspelling():
    class Task(pydantic.BaseModel, populate_by_name=True):
        dry_run: bool = pydantic.Field(False, alias="dryRun")

    assert schema_for(Task).from_data({"dry_run": True}).dry_run
