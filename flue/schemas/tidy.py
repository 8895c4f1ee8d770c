"""Making a generated JSON Schema easy for a model to read."""

import datetime
import enum
import types
import typing
from collections.abc import Iterator
from typing import Annotated, Any, Literal

import msgspec

_REFERENCE = "#/$defs/"
COMBINATORS = ("anyOf", "oneOf", "allOf")
VALUE_KEYWORDS = ("const", "default", "enum", "examples")
"""The keywords whose values are data, not schemas."""


def fields_of(kind: Any) -> dict[str, Any]:
    """The annotations of a dataclass, a Struct or a TypedDict."""
    is_record = any(hasattr(kind, mark) for mark in ("__dataclass_fields__", "__struct_fields__", "__total__"))
    return typing.get_type_hints(kind, include_extras=True) if is_record and isinstance(kind, type) else {}


def parts_of(type: Any) -> list[Any]:
    """`type`, the types inside it and their `Annotated` notes."""
    parts = [type]
    seen = {id(type)}
    for part in parts:
        for inner in (typing.get_origin(part), *typing.get_args(part), *fields_of(part).values()):
            if id(inner) not in seen:
                seen.add(id(inner))
                parts.append(inner)
    return parts


def alternatives(hint: Any) -> Iterator[Any]:
    """`hint` and what it stands for, through `Annotated`, unions and the like, but not into containers."""
    yield hint
    if typing.get_origin(hint) in (Annotated, typing.Union, types.UnionType, typing.Required, typing.NotRequired):
        for inner in typing.get_args(hint):
            yield from alternatives(inner)


def remarks(hint: Any) -> dict[str, str]:
    """What the annotation of a parameter or field tells a reader, and the generated schema leaves out."""
    found = {}
    for part in alternatives(hint):
        for note in getattr(part, "__metadata__", ()):
            if isinstance(text := getattr(note, "description", getattr(note, "documentation", note)), str):
                found["description"] = text
        if part is datetime.datetime:
            found["format"] = "date-time"
    return found


def tidy(schema: dict[str, Any], definitions: dict[str, Any], parts: list[Any]) -> dict[str, Any]:
    """Replace references, which small models and several providers handle badly; only recursive ones stay."""
    definitions = definitions | schema.pop("$defs", {})
    written_orders = {}  # generators sort an enum's values, but the author's order may carry meaning
    legends = {}  # for an enum of numbers, the name of each
    for part in parts:
        title = getattr(part, "__name__", "")
        if values := _choices(part):
            written_orders[_unordered(values)] = values
            if isinstance(part, enum.EnumType) and all(isinstance(value, int) for value in values):
                legend = ", ".join(f"{member.value} is {member.name}" for member in part)  # type: ignore[var-annotated]
                legends[title, _unordered(values)] = legend
        _adjust_fields(schema if schema.get("title") == title else definitions.get(title, {}), part)
    recursive = [name for name in definitions if name in _reachable(definitions[name], definitions)]

    def expand(node: Any, top: bool = False) -> Any:
        if isinstance(node, list):
            return [expand(item) for item in node]
        if not isinstance(node, dict):
            return node
        if (name := _referred(node)) in definitions and (top or name not in recursive):
            return expand(definitions[name] | {key: value for key, value in node.items() if key != "$ref"})
        expanded = {
            key: value if key in VALUE_KEYWORDS else expand(value) for key, value in node.items() if key != "properties"
        }
        if "properties" in node:
            expanded["properties"] = {name: expand(field) for name, field in node["properties"].items()}
        if values := node.get("enum"):
            expanded = _type_of_values(values) | expanded
            expanded["enum"] = written_orders.get(_unordered(values), values)
            if legend := legends.get((node.get("title", ""), _unordered(values))):
                expanded["description"] = f"{node['description']} ({legend})" if node.get("description") else legend
        _refuse_identical_members(expanded.get("anyOf", ()))
        return {key: expanded[key] for key in node | expanded if key not in ("title", "discriminator")}

    kept = {name: expand(definitions[name]) for name in recursive}
    return dict(expand(schema | remarks(parts[0]), top=True)) | ({"$defs": kept} if kept else {})


def _adjust_fields(record: dict[str, Any], kind: Any) -> None:
    """Add the fields' descriptions to a record's schema, and remove the fields that its constructor does not take."""
    properties = record.get("properties", {})
    for name, hint in fields_of(kind).items():
        properties.get(name, {}).update(remarks(hint))
    for name, field in getattr(kind, "__dataclass_fields__", {}).items():
        if not field.init and name not in record.get("required", ()):
            properties.pop(name, None)


def _choices(part: Any) -> Any:
    """The values of an enum or a Literal, in the order in which they were written."""
    if isinstance(part, enum.EnumType):
        return msgspec.to_builtins(list(part))
    return typing.get_origin(part) is Literal and msgspec.to_builtins(list(typing.get_args(part)))


def _type_of_values(values: list[Any]) -> dict[str, str]:
    """The `type` keyword for an enum, which some providers require."""
    kinds = set(map(type, values))
    if kinds == {str}:
        return {"type": "string"}
    return {"type": "integer"} if kinds == {int} else {}


def _refuse_identical_members(branches: list[dict[str, Any]]) -> None:
    """Of two classes with the same fields, the first would always be taken."""
    objects = [
        {name: field | {"description": ""} for name, field in branch["properties"].items()}
        for branch in branches
        if "properties" in branch
    ]
    if any(objects.count(fields) > 1 for fields in objects):
        raise TypeError("two classes of a union have the same fields; give each its own, such as kind: Literal['a']")


def _unordered(values: list[Any]) -> frozenset[str]:
    return frozenset(map(repr, values))


def _referred(node: dict[str, Any]) -> str:
    reference = node.get("$ref")
    return reference.removeprefix(_REFERENCE) if isinstance(reference, str) else ""


def _reachable(start: Any, definitions: dict[str, Any]) -> set[str]:
    """The names of the definitions that `start` refers to, directly or through others."""
    names = set()
    nodes = [start]
    for node in nodes:
        if isinstance(node, dict) and (name := _referred(node)) and name not in names:
            names.add(name)
            nodes.append(definitions.get(name))
        if isinstance(node, dict):
            nodes += node.values()
        elif isinstance(node, list):
            nodes += node
    return names
