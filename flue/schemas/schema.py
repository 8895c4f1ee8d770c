"""A type as JSON Schema, and JSON checked against it."""

import functools
from collections.abc import Callable
from pathlib import PurePath
from typing import Any, Literal

import msgspec

from flue._util.text import to_json
from flue.schemas import leniency
from flue.schemas.tidy import parts_of, tidy

PROBLEMS_SHOWN = 10
_EXTRA_FIELD_ERRORS = ("extra_forbidden", "unexpected_keyword_argument")


class Schema:
    """Converts JSON to a Python type: with msgspec where it can, and else with pydantic, which is slow to import."""

    def __init__(self, type: Any) -> None:
        self.type = type

    @functools.cached_property
    def schema(self) -> dict[str, Any]:
        """Raises TypeError if JSON cannot express the type."""
        if self._msgspec_schema is not None:
            return self._msgspec_schema
        return tidy(_pydantic_schema(self.type), {}, self._parts)

    @functools.cached_property
    def given(self) -> dict[str, Any]:
        """The JSON Schema from which an equal `JsonSchema` can be made."""
        return self.schema

    def convert(self, value: Any, *, strict: bool = True) -> Any:
        """`value` as the type. Raises ValueError, with the path of the field that does not fit."""
        return self._convert(value, strict, _convert_with_pydantic)

    def from_model(self, value: Any) -> Any:
        """A tool's argument or a result as the type. Raises ValueError, in words for the model.

        Slips that lose nothing, such as a quoted number, are repaired. An unknown field would be lost, and is refused.
        """
        reading = leniency.read(value, self.schema)
        if refused := [field for field in reading.unknown if not field.is_allowed]:
            raise ValueError("; ".join(map(_describe_unknown, refused[:PROBLEMS_SHOWN])))
        if reading.not_finite:  # the converters would accept it, and it would be `null` in the JSON of a result
            raise ValueError(f"expected a finite number{_place(reading.not_finite[0])}")
        return self._convert(reading.value, False, _convert_keeping_every_field)

    def from_data(self, value: Any) -> Any:
        """Creation data as the type. Raises ValueError.

        Unknown fields are ignored, since a webhook's payload has many, except for a misspelling of an absent field.
        """
        reading = leniency.read(value, self._schema_if_any)
        accepted_spellings = set()
        for field in reading.unknown:
            absent = {_letters(name): name for name in field.declared if name not in field.parent}
            meant = absent.get(_letters(field.name))
            # The test converts the whole value, so it is made once for all the items of a list.
            spelling = (field.name, *field.declared)
            if not meant or spelling in accepted_spellings:
                continue
            if not self._reads_field(reading.value, field):
                raise ValueError(f"unknown field `{field.name}`{_place(field.path)}; write it as `{meant}`")
            accepted_spellings.add(spelling)
        return self.convert(value)

    def _convert(self, value: Any, strict: bool, convert_other_type: Callable[[Any, Any], Any]) -> Any:
        if self._msgspec_schema is None:
            return convert_other_type(self.type, value)
        try:
            converted = msgspec.convert(value, self.type, strict=strict, dec_hook=convert_other_type, str_keys=True)
        except AssertionError as error:  # from a __post_init__
            raise ValueError(str(error) or "an assertion of its type failed") from None
        if any(hasattr(part, "__dataclass_fields__") for part in self._parts):
            _fill_defaults(converted)
        return converted

    def _reads_field(self, value: Any, field: leniency.UnknownField) -> bool:
        """Whether the type takes the field after all, by an alias or a validator, which its schema does not show.

        A type that reads the field complains when the field holds nonsense.
        """
        given = field.parent[field.name]
        problem = self._problem_with(value)
        field.parent[field.name] = [[{}]] if isinstance(given, dict) else {"": [{}]}
        problem_with_nonsense = self._problem_with(value)
        field.parent[field.name] = given
        return problem_with_nonsense != problem

    def _problem_with(self, value: Any) -> str:
        try:
            self.convert(value)
        except Exception as error:  # a user's validator may raise anything when it is given nonsense
            return str(error)
        return ""

    @functools.cached_property
    def _schema_if_any(self) -> dict[str, Any]:
        """No model sees the type of creation data, so it may be one that has no JSON Schema."""
        try:
            return self.schema
        except TypeError:
            return {}

    @functools.cached_property
    def has_union_of_objects(self) -> bool:
        """Whether the type, at any depth, has a union in which more than one member can hold fields."""
        nodes: list[Any] = [self.schema]
        for node in nodes:
            if isinstance(node, dict):
                members = node.get("anyOf")
                if isinstance(members, list) and sum(map(_may_hold_fields, members)) > 1:
                    return True
                nodes += node.values()
            elif isinstance(node, list):
                nodes += node
        return False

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
    def _msgspec_schema(self) -> dict[str, Any] | None:
        """None where msgspec refuses the type, as it does most unions of objects, or would ignore a constraint."""
        definitions: dict[str, Any] = {}

        def schema_of_other_type(type: Any) -> dict[str, Any]:
            schema: dict[str, Any] = {"type": "string"} if issubclass(type, PurePath) else _pydantic_schema(type)
            definitions.update(schema.pop("$defs", {}))
            return schema

        parts = self._parts
        reason = "it has constraints that only pydantic checks; write them with msgspec.Meta"
        if not any(map(_needs_pydantic, parts)):
            try:
                return tidy(msgspec.json.schema(self.type, schema_hook=schema_of_other_type), definitions, parts)
            except TypeError as error:
                reason = str(error)
        if any(isinstance(part, msgspec.Meta | msgspec.StructMeta) for part in parts):
            raise TypeError(f"msgspec cannot read {self.type}: {reason}")  # and pydantic would not understand these
        return None


def schema_for(type: Any) -> Schema:
    if isinstance(type, Schema):
        return type
    if isinstance(type, dict):
        raise TypeError("give a type, such as a dataclass, not a dict; a JSON Schema goes in `flue run --schema FILE`")
    try:
        # The repr tells apart Literals and unions that differ only in order, which compare as equal.
        return _cached_schema(type, repr(type))
    except TypeError:  # not hashable
        return Schema(type)


def checked_schema(type: Any) -> Schema:
    """Like `schema_for`, but a type that JSON cannot express raises now, while the user's line is on the stack."""
    checked = schema_for(type)
    checked.schema  # noqa: B018
    return checked


_cached_schema: Callable[[Any, str], Schema] = functools.lru_cache(maxsize=1024)(lambda type, _: Schema(type))


def _fill_defaults(value: Any) -> None:
    """Set each dataclass's defaults on the instance. msgspec leaves them on the class, and so out of the JSON."""
    import dataclasses

    values = [value]
    seen = set()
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
    is_constraint = type(part).__module__.startswith(("pydantic", "annotated_types")) and not isinstance(part, type)
    return is_constraint or (hasattr(part, "__pydantic_fields__") and hasattr(part, "__dataclass_fields__"))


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


def _convert_with_pydantic(kind: Any, value: Any, extra: Literal["forbid"] | None = None) -> Any:
    if isinstance(kind, type) and issubclass(kind, PurePath):
        return kind(value)
    import pydantic

    try:
        # As JSON, because a strict model takes a date from a JSON string but not from a Python string.
        return schema_for(kind).adapter.validate_json(to_json(value), extra=extra)
    except pydantic.ValidationError as error:
        # The members of a union that were not meant complain of extra fields, which says nothing about the cause.
        causes = [problem for problem in error.errors() if not (extra and problem["type"] in _EXTRA_FIELD_ERRORS)]
        problems = (causes or error.errors())[:PROBLEMS_SHOWN]
        raise ValueError("; ".join(problem["msg"] + _place(problem["loc"]) for problem in problems)) from None


def _convert_keeping_every_field(kind: Any, value: Any) -> Any:
    """Convert without losing fields. Left alone, pydantic falls back to a union's next member and drops the rest."""
    schema = schema_for(kind)
    if not schema.has_union_of_objects:
        return _convert_with_pydantic(kind, value)
    # pydantic forbids extra fields everywhere or nowhere, so those that the type allows are left out of the check.
    reading = leniency.read(value, schema.schema)
    for field in reading.unknown:
        field.parent.pop(field.name, None)
    checked = _convert_with_pydantic(kind, reading.value, extra="forbid")
    return _convert_with_pydantic(kind, value) if reading.unknown else checked


def _may_hold_fields(schema: Any) -> bool:
    return isinstance(schema, dict) and schema.get("type") in ("object", "array", None)


def _describe_unknown(field: leniency.UnknownField) -> str:
    return f"unknown field `{field.name}`{_place(field.path)} (the fields: {', '.join(field.declared) or 'none'})"


def _place(path: leniency.JsonPath) -> str:
    return f" in `{'.'.join(map(str, path))}`" if path else ""


def _letters(name: str) -> str:
    """A field's name without letter case and separators."""
    return "".join(character for character in name.casefold() if character not in "_-. ")
