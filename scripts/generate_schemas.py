"""Writes the JSON Schemas of flue's output to docs/schemas/: python scripts/generate_schemas.py"""

import json
from pathlib import Path
from typing import Any, get_args

import msgspec

from flue.envelope import Envelope
from flue.events import Event, Settled

FOLDER = Path(__file__).resolve().parents[1] / "docs/schemas"
DIALECT = "https://json-schema.org/draft/2020-12/schema"

_ADMITTED = ["id", "agent", "submissionId", "uid", "created", "usage"]
# What the types cannot say: which keys go with which outcome.
_BY_OUTCOME = {
    "completed": {"required": [*_ADMITTED, "message"], "not": {"required": ["error"]}},
    "failed": {"required": [*_ADMITTED, "error"], "not": {"required": ["message"]}},
    "aborted": {"required": ["error"], "not": {"required": ["message"]}},
    "error": {"required": ["error"], "not": {"anyOf": [{"required": ["message"]}, {"required": ["submissionId"]}]}},
}


def schemas() -> dict[str, str]:
    """The text of each file, by name."""
    _, envelope = _components([Envelope])
    references, events = _components([Envelope, *(event for event in get_args(Event) if event is not Settled)])
    last_line = references.pop(0) | {"properties": {"type": {"const": "envelope"}}, "required": ["type"]}
    documents = {
        "envelope.json": {"title": "A flue envelope", "$ref": "#/$defs/Envelope", "$defs": envelope},
        "event.json": {"title": "A line of flue's event stream", "oneOf": [*references, last_line], "$defs": events},
    }
    return {name: json.dumps({"$schema": DIALECT} | body, indent=2) + "\n" for name, body in documents.items()}


def _components(types: list[Any]) -> tuple[list[dict[str, Any]], dict[str, Any]]:
    references, definitions = msgspec.json.schema_components(types)
    # A field that is None is left out, never null; and every figure of `usage` is always there.
    for field in definitions["Envelope"]["properties"].values():
        if choices := field.pop("anyOf", None):
            field.pop("default", None)
            field.update(*(choice for choice in choices if choice != {"type": "null"}))
    definitions["Usage"]["required"] = list(definitions["Usage"]["properties"])
    definitions["Envelope"]["allOf"] = [
        {"if": {"properties": {"outcome": {"const": outcome}}}, "then": keys} for outcome, keys in _BY_OUTCOME.items()
    ]
    return list(references), definitions


if __name__ == "__main__":
    FOLDER.mkdir(parents=True, exist_ok=True)
    for name, text in schemas().items():
        (FOLDER / name).write_text(text)
