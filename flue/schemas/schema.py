"""A type as JSON Schema, and JSON checked against it."""

import functools
from collections.abc import Callable
from pathlib import PurePath
from typing import Any

import msgspec

from flue._util.text import to_json
from flue.schemas.tidy import parts_of, tidy


class Schema:
    """msgspec reads the types that it knows. pydantic, which is slow to import, reads its own and the rest."""

    def __init__(self, type: Any) -> None:
        self.type = type

    @functools.cached_property
    def schema(self) -> dict[str, Any]:
        """Raises TypeError if JSON cannot express the type."""
        native = self._native_schema
        return tidy(_pydantic_schema(self.type), {}, self._parts) if native is None else native

    def convert(self, value: Any, *, strict: bool = True) -> Any:
        """`value` as the type. Raises ValueError, with the path of the field that does not fit."""
        if self._native_schema is None:
            return _convert_foreign(self.type, value)
        try:
            converted = msgspec.convert(value, self.type, strict=strict, dec_hook=_convert_foreign, str_keys=True)
        except AssertionError as error:  # from a __post_init__
            raise ValueError(str(error) or "an assertion of its type failed") from None
        if any(hasattr(part, "__dataclass_fields__") for part in self._parts):
            _fill_defaults(converted)
        return converted

    @functools.cached_property
    def adapter(self) -> Any:
        import pydantic

        try:
            return pydantic.TypeAdapter(self.type)
        except pydantic.PydanticSchemaGenerationError:
            raise _inexpressible(self.type) from None
        except pydantic.PydanticUserError as error:
            raise TypeError(error.message) from None

    @functools.cached_property
    def _parts(self) -> list[Any]:
        try:
            return parts_of(self.type)
        except NameError as error:
            raise TypeError(f"{error}; define the types that a field names at the top of the module") from None

    @functools.cached_property
    def _native_schema(self) -> dict[str, Any] | None:
        """None where msgspec refuses the type, as it does most unions of objects, or would ignore a constraint."""
        definitions: dict[str, Any] = {}

        def foreign(type: Any) -> dict[str, Any]:
            schema: dict[str, Any] = {"type": "string"} if issubclass(type, PurePath) else _pydantic_schema(type)
            definitions.update(schema.pop("$defs", {}))
            return schema

        parts, reason = self._parts, "it has constraints that only pydantic checks; write them with msgspec.Meta"
        if not any(map(_needs_pydantic, parts)):
            try:
                return tidy(msgspec.json.schema(self.type, schema_hook=foreign), definitions, parts)
            except TypeError as error:
                reason = str(error)
        if any(isinstance(part, msgspec.Meta | msgspec.StructMeta) for part in parts):
            raise TypeError(f"msgspec cannot read {self.type}: {reason}")  # and pydantic would not understand these
        return None


def schema_for(type: Any) -> Schema:
    if isinstance(type, Schema):
        return type
    if isinstance(type, dict):
        raise TypeError("give a type, such as a dataclass, not a dict; a JSON Schema goes in --schema FILE")
    try:
        return _cached_shape(type, repr(type))  # Literals and unions are equal in any order
    except TypeError:  # not hashable
        return Schema(type)


def checked_schema(type: Any) -> Schema:
    """A type that JSON cannot express fails now, at the user's line."""
    shape = schema_for(type)
    shape.schema  # noqa: B018
    return shape


_cached_shape: Callable[[Any, str], Schema] = functools.lru_cache(maxsize=1024)(lambda type, _: Schema(type))


def _fill_defaults(value: Any) -> None:
    """msgspec leaves a dataclass's defaults on its class, and then leaves them out of its JSON."""
    import dataclasses

    values, seen = [value], set()
    for item in values:
        if isinstance(item, dict):
            values += item.values()
        elif isinstance(item, list | tuple | set | frozenset):
            values += item
        elif isinstance(item, msgspec.Struct):
            values += msgspec.structs.astuple(item)
        elif dataclasses.is_dataclass(item) and id(item) not in seen:  # a __post_init__ may link it to its parent
            seen.add(id(item))
            for field in dataclasses.fields(item):
                if hasattr(item, field.name):
                    values.append(getattr(item, field.name))
                    object.__setattr__(item, field.name, values[-1])


def _needs_pydantic(part: Any) -> bool:
    is_note = type(part).__module__.startswith(("pydantic", "annotated_types")) and not isinstance(part, type)
    return is_note or (hasattr(part, "__pydantic_fields__") and hasattr(part, "__dataclass_fields__"))


def _pydantic_schema(type: Any) -> dict[str, Any]:
    import pydantic

    try:
        return dict(schema_for(type).adapter.json_schema())
    except pydantic.PydanticInvalidForJsonSchema:
        raise _inexpressible(type) from None


def _inexpressible(type: Any) -> TypeError:
    return TypeError(
        f"JSON cannot express {getattr(type, '__name__', type)} or a type inside it; use plain values, containers,"
        " enums, dataclasses, TypedDicts, Structs or pydantic models"
    )


def _convert_foreign(kind: Any, value: Any) -> Any:
    if isinstance(kind, type) and issubclass(kind, PurePath):
        return kind(value)
    import pydantic

    try:
        return schema_for(kind).adapter.validate_json(to_json(value))  # as JSON, which a strict model needs
    except pydantic.ValidationError as error:
        places = ((problem["msg"], ".".join(map(str, problem["loc"]))) for problem in error.errors()[:10])
        raise ValueError("; ".join(f"{words} in `{path}`" if path else words for words, path in places)) from None
