"""Making a generated JSON Schema easy for a model to read."""

import datetime
import enum
import types
import typing
from collections.abc import Iterator
from typing import Annotated, Any, Literal

import msgspec

_REFERENCE = "#/$defs/"
_DATA = ("const", "default", "enum", "examples")


def fields_of(kind: Any) -> dict[str, Any]:
    """The annotations of a dataclass, a Struct or a TypedDict."""
    is_record = any(hasattr(kind, mark) for mark in ("__dataclass_fields__", "__struct_fields__", "__total__"))
    return typing.get_type_hints(kind, include_extras=True) if is_record and isinstance(kind, type) else {}


def parts_of(type: Any) -> list[Any]:
    """`type`, the types inside it and their `Annotated` notes."""
    parts, seen = [type], {id(type)}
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
    choices = {_unordered(written["enum"]): written for part in parts if (written := _choices(part))}
    for part in parts:
        properties = definitions.get(getattr(part, "__name__", ""), {}).get("properties", {})
        for name, hint in fields_of(part).items():
            properties.get(name, {}).update(remarks(hint))
    recursive = [name for name in definitions if name in _reachable(definitions[name], definitions)]

    def expand(node: Any, top: bool = False) -> Any:
        if isinstance(node, list):
            return [expand(item) for item in node]
        if not isinstance(node, dict):
            return node
        if (name := _referred(node)) in definitions and (top or name not in recursive):
            return expand(definitions[name] | {key: value for key, value in node.items() if key != "$ref"})
        expanded = {key: value if key in _DATA else expand(value) for key, value in node.items() if key != "properties"}
        if "properties" in node:
            expanded["properties"] = {name: expand(field) for name, field in node["properties"].items()}
        if values := node.get("enum"):
            written = choices.get(_unordered(values), {"enum": values})
            kind = {frozenset([str]): "string", frozenset([int]): "integer"}.get(frozenset(map(type, values)))
            expanded = written | ({"type": kind} if kind else {}) | expanded | {"enum": written["enum"]}
        return {key: expanded[key] for key in node | expanded if key not in ("title", "discriminator")}

    kept = {name: expand(definitions[name]) for name in recursive}
    return dict(expand(schema, top=True)) | ({"$defs": kept} if kept else {})


def _choices(part: Any) -> dict[str, Any] | None:
    """In the order in which they were written, and with the meaning of numbers."""
    is_enum = isinstance(part, enum.EnumType)
    if not is_enum and typing.get_origin(part) is not Literal:
        return None
    values = msgspec.to_builtins(list(part if is_enum else typing.get_args(part)))
    if is_enum and all(isinstance(value, int) for value in values):
        return {"enum": values, "description": ", ".join(f"{member.value} is {member.name}" for member in part)}
    return {"enum": values}


def _unordered(values: list[Any]) -> frozenset[str]:
    return frozenset(map(repr, values))


def _referred(node: dict[str, Any]) -> str:
    reference = node.get("$ref")
    return reference.removeprefix(_REFERENCE) if isinstance(reference, str) else ""


def _reachable(start: Any, definitions: dict[str, Any]) -> set[str]:
    names, nodes = set(), [start]
    for node in nodes:
        if isinstance(node, dict) and (name := _referred(node)) and name not in names:
            names.add(name)
            nodes.append(definitions.get(name))
        nodes += node.values() if isinstance(node, dict) else node if isinstance(node, list) else ()
    return names
