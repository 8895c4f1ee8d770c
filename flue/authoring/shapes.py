"""A type as JSON Schema, and JSON checked against it."""

import enum
import functools
from collections.abc import Callable
from pathlib import PurePath
from typing import Any

import msgspec

_REFERENCE = "#/$defs/"


class Shape:
    """Any type that msgspec knows, with pydantic models and paths anywhere inside it."""

    def __init__(self, type: Any) -> None:
        self.type = type

    @functools.cached_property
    def schema(self) -> dict[str, Any]:
        definitions: dict[str, Any] = {}

        def foreign(type: Any) -> dict[str, Any]:
            if hasattr(type, "model_json_schema"):
                schema: dict[str, Any] = type.model_json_schema()
                definitions.update(schema.pop("$defs", {}))
                return schema
            if issubclass(type, PurePath):
                return {"type": "string"}
            raise NotImplementedError

        schema = msgspec.json.schema(self.type, schema_hook=foreign)
        definitions.update(schema.pop("$defs", {}))
        return _inline(schema, definitions)

    def convert(self, value: Any, *, strict: bool = True) -> Any:
        """`value` as the type. Raises ValueError, with the path of the field that does not fit."""
        return msgspec.convert(value, self.type, strict=strict, dec_hook=_convert_foreign, str_keys=True)


def shape_of(type: Any) -> Shape:
    if isinstance(type, Shape):
        return type
    try:
        return _cached_shape(type)
    except TypeError:  # not hashable
        return Shape(type)


_cached_shape: Callable[[Any], Shape] = functools.lru_cache(maxsize=256)(Shape)


def _convert_foreign(type: Any, value: Any) -> Any:
    if hasattr(type, "model_validate"):
        try:
            return type.model_validate(value)
        except ValueError as error:
            problems: list[Any] = getattr(error, "errors", list)()
            paths = (f"{problem['msg']} in `{'.'.join(map(str, problem['loc']))}`" for problem in problems)
            raise ValueError("; ".join(paths) or str(error)) from None
    if issubclass(type, PurePath):
        return type(value)
    raise NotImplementedError(f"{type.__name__} cannot be read from JSON")


def _inline(schema: dict[str, Any], definitions: dict[str, Any]) -> dict[str, Any]:
    """Replace references, which small models and several providers handle badly; only recursive ones stay."""
    recursive: dict[str, Any] = {}

    def expand(node: Any, inside: tuple[str, ...]) -> Any:
        if isinstance(node, list):
            return [expand(item, inside) for item in node]
        if not isinstance(node, dict):
            return node.value if isinstance(node, enum.Enum) else node
        if isinstance(reference := node.get("$ref"), str):
            name = reference.removeprefix(_REFERENCE)
            if name in inside:
                recursive[name] = None
                return node
            beside = {key: value for key, value in node.items() if key != "$ref"}
            return expand(definitions[name] | beside, (*inside, name))
        expanded = {key: expand(value, inside) for key, value in node.items() if not _is_noise(key, value)}
        if isinstance(choices := node.get("enum"), list) and all(isinstance(choice, str) for choice in choices):
            expanded.setdefault("type", "string")
        return expanded

    inlined: dict[str, Any] = expand(schema, ())
    while missing := [name for name, body in recursive.items() if body is None]:
        recursive[missing[0]] = expand(definitions[missing[0]], (missing[0],))
    return inlined | {"$defs": recursive} if recursive else inlined


def _is_noise(key: str, value: Any) -> bool:
    return (key == "title" and isinstance(value, str)) or (key == "discriminator" and "propertyName" in value)
