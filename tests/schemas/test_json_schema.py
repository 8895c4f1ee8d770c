"""A JSON Schema is read as the standard says."""

import pytest

from flue import FlueError
from flue.schemas.json_schema import JsonSchema


def accepts(schema, value):
    try:
        JsonSchema(schema, "the schema").from_model(value)
    except ValueError:
        return False
    return True


@pytest.mark.parametrize("draft", [{}, {"$schema": "http://json-schema.org/draft-04/schema#"}])
@pytest.mark.parametrize(
    ("format", "good", "bad"),
    [
        ("date", "2030-01-02", "2030-02-30"),
        ("date-time", "2030-01-02T03:04:05Z", "2030-01-02"),
        ("time", "03:04:05+01:00", "3 pm"),
        ("duration", "P1Y2MT3H", "3 hours"),
        ("email", "a@example.com", "ask me @ noon"),
        ("hostname", "example.com", "not a host"),
        ("ipv4", "10.0.0.1", "10.0.0.256"),
        ("uri", "https://example.com/a", "see the docs"),
        ("iri", "https://example.com/größe", "die Größe"),
        ("iri-reference", "../größe", "die Größe"),
        ("uri-template", "/users/{id}/repos{?page,sort*}", "/users/{id"),
        ("uuid", "123e4567-e89b-12d3-a456-426614174000", "123"),
        ("json-pointer", "/a/0", "a"),
        ("regex", "(?<name>a)", "("),
    ],
)
def test_a_format_is_checked(draft, format, good, bad):
    schema = draft | {"type": "string", "format": format}
    assert accepts(schema, good)
    assert not accepts(schema, bad)


def test_an_unknown_format_is_only_a_note():
    assert accepts({"type": "string", "format": "colour"}, "anything")


@pytest.mark.parametrize(
    ("pattern", "good", "bad"),
    [
        (r"^(?<year>\d{4})$", "2030", "2030\n"),
        (r"^\d+$", "12", "١٢"),
        (r"^\p{L}+\-\d$", "é-1", "1-1"),
        (r"^[\w-.]+$", "a-b.c", "a b"),
        (r"(?i)^(?P<word>ab)\Z", "AB", "abZ"),
    ],
)
def test_a_pattern_is_ecmascripts(pattern, good, bad):
    assert accepts({"pattern": pattern}, good)
    assert not accepts({"pattern": pattern}, bad)


@pytest.mark.parametrize("keyword", ["additionalProperties", "unevaluatedProperties"])
def test_a_pattern_of_property_names_is_ecmascripts(keyword):
    schema = {"patternProperties": {r"^\p{Lu}$": {"type": "integer"}}, keyword: False}
    assert [accepts(schema, value) for value in ({"É": 1}, {"É": "x"}, {"é": 1})] == [True, False, False]


def test_a_pattern_is_ecmascripts_behind_a_reference_to_the_root():
    properties = {"name": {"pattern": r"^\p{L}$"}, "child": {"$ref": "#"}}
    schema = {"$schema": "http://json-schema.org/draft-07/schema#", "properties": properties}
    assert accepts(schema, {"child": {"name": "é"}})


def test_a_broken_pattern_is_refused_at_once():
    with pytest.raises(FlueError, match="not a regular expression"):
        JsonSchema({"properties": {"a": {"pattern": "("}}}, "the schema")


@pytest.mark.parametrize(
    "address", ["https://json-schema.org/draft-07/schema#", "http://json-schema.org/draft-07/schema"]
)
def test_a_drafts_address_may_be_written_either_way(address):
    assert not accepts({"$schema": address, "dependencies": {"a": ["b"]}}, {"a": 1})
