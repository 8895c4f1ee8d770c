"""Repairs the harmless slips that models make in JSON, guided by the JSON Schema that they were given.

This is no validator. It reads only enough of a schema to tell what was meant, and leaves the verdict to its caller.
"""

import math
from typing import Any, NamedTuple
from urllib.parse import unquote

from flue._util.text import from_json

JsonPath = tuple[str | int, ...]

_JSON_TYPES = {
    str: "string",
    bool: "boolean",
    int: "integer",
    float: "number",
    list: "array",
    dict: "object",
    type(None): "null",
}


class UnknownField(NamedTuple):
    name: str
    path: JsonPath
    """The path of the object that has the field."""
    parent: dict[str, Any]
    """That object, inside `Reading.value`."""
    declared: list[str]
    is_allowed: bool
    """The schema explicitly allows the object to have other fields."""


class Reading:
    """A value as one schema reads it."""

    def __init__(self, value: Any) -> None:
        self.value = value
        self.unknown: list[UnknownField] = []
        self.not_finite: list[JsonPath] = []
        """The places that want a number and have "NaN", "1e999" or the like, for which JSON has no number."""
        self.is_other_kind = False
        """The value has another JSON type than the schema, or the tag of another member of a union."""
        self.mismatches = 0
        self.repairs = 0

    def include(self, part: "Reading") -> Any:
        """Count the findings about a part of the value, and return that part."""
        self.unknown += part.unknown
        self.not_finite += part.not_finite
        self.mismatches += part.mismatches + part.is_other_kind
        self.repairs += part.repairs
        return part.value

    def distance(self) -> tuple[int, ...]:
        """How badly the value fits. Of a union's members, the one with the least distance is the one that was meant."""
        refused = sum(not field.is_allowed for field in self.unknown)
        return self.is_other_kind, refused, self.mismatches, self.repairs, -len(self.not_finite)


def loosen(value: Any, schema: Any) -> Any:
    """`value` with quoted numbers, lists and objects unquoted, and without nulls that stand for absent fields."""
    return read(value, schema).value


def read(value: Any, schema: Any) -> Reading:
    """Like `loosen`, and also finds the fields that the schema does not declare. `value` is not changed."""
    try:
        return _Reader(schema).read(value, schema, ())
    except RecursionError:  # references that go round in a circle, or a value too deep for any validator
        return Reading(value)


class _Reader:
    def __init__(self, root: Any) -> None:
        self._root = root
        self._unions: dict[tuple[JsonPath, int], Reading] = {}
        """Each union's best reading at each path. Without this cache, nested unions would take exponential time."""

    def read(self, value: Any, schema: Any, path: JsonPath) -> Reading:
        reading = Reading(value)
        if not isinstance(schema, dict):
            return reading
        _read_type(reading, schema, path)
        if reading.is_other_kind:
            return reading
        if isinstance(reading.value, dict):
            self._read_object(reading, schema, path)
        elif isinstance(reading.value, list):
            self._read_array(reading, schema, path)
        for part in (self._referred(schema), *_keyword(schema, "allOf", list)):
            if part:
                _merge(reading, self.read(reading.value, part, path))
        for keyword in ("anyOf", "oneOf"):
            if members := _keyword(schema, keyword, list):
                _merge(reading, self._read_union(reading.value, members, path))
        return reading

    def _read_union(self, value: Any, members: list[Any], path: JsonPath) -> Reading:
        key = (path, id(members))
        if key not in self._unions:
            readings = [self.read(value, member, path) for member in members]
            self._unions[key] = min(readings, key=Reading.distance)
        return self._unions[key]

    def _read_object(self, reading: Reading, schema: dict[str, Any], path: JsonPath) -> None:
        properties = _keyword(schema, "properties", dict)
        required = _keyword(schema, "required", list)
        # A field that matches a pattern is not an additional one, and patterns are not read here.
        additional = True if "patternProperties" in schema else schema.get("additionalProperties", False)
        fields: dict[str, Any] = {}
        for name, value in reading.value.items():
            field_schema = properties.get(name, additional)
            field = self.read(value, field_schema, (*path, name))
            is_refused_null = value is None and (field.is_other_kind or field.mismatches)
            if is_refused_null and name in properties and name not in required:
                reading.repairs += 1
                continue
            fields[name] = reading.include(field)
            if field.mismatches and len(_choices(field_schema)) == 1:
                reading.is_other_kind = True
            if "properties" in schema and name not in properties:
                reading.unknown.append(UnknownField(name, path, fields, list(properties), additional is not False))
        reading.mismatches += sum(name not in fields for name in required if isinstance(name, str))
        reading.value = fields

    def _read_array(self, reading: Reading, schema: dict[str, Any], path: JsonPath) -> None:
        first_items = _keyword(schema, "prefixItems", list) or _keyword(schema, "items", list)
        items = []
        for index, item in enumerate(reading.value):
            item_schema = first_items[index] if index < len(first_items) else schema.get("items")
            items.append(reading.include(self.read(item, item_schema, (*path, index))))
        reading.value = items

    def _referred(self, schema: dict[str, Any]) -> Any:
        """The part of the root that `$ref` points to, if it does."""
        reference = _keyword(schema, "$ref", str)
        if reference != "#" and not reference.startswith("#/"):
            return None
        target = self._root
        for step in unquote(reference).split("/")[1:]:
            children = {str(index): item for index, item in enumerate(target)} if isinstance(target, list) else target
            target = children.get(step.replace("~1", "/").replace("~0", "~")) if isinstance(children, dict) else None
        return target


def _read_type(reading: Reading, schema: dict[str, Any], path: JsonPath) -> None:
    """Unquote the value if the schema wants no string but does want what is inside the quotes."""
    choices = _choices(schema)
    declared = schema.get("type")
    types = [declared] if isinstance(declared, str) else _keyword(schema, "type", list)
    types = types or [_JSON_TYPES.get(type(choice)) for choice in choices]
    if types and not _has_type(reading.value, types) and not (reading.value is None and schema.get("nullable")):
        unquoted = _unquote(reading.value)
        if not _has_type(unquoted, types):
            reading.is_other_kind = True
            if "number" in types and _is_not_finite(reading.value):
                reading.not_finite.append(path)
            return
        reading.value = unquoted
        reading.repairs += 1
    if choices and reading.value not in choices:
        reading.mismatches += 1


def _merge(reading: Reading, other: Reading) -> None:
    """Add what another schema says about the same value."""
    reading.value = reading.include(other)
    reading.is_other_kind |= other.is_other_kind


def _has_type(value: Any, types: list[Any]) -> bool:
    if type(value) is float:
        return math.isfinite(value) and ("number" in types or ("integer" in types and value.is_integer()))
    return _JSON_TYPES.get(type(value)) in types or (type(value) is int and "number" in types)


def _is_not_finite(value: Any) -> bool:
    try:
        return isinstance(value, str | float) and not math.isfinite(float(value))
    except ValueError:
        return False


def _unquote(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    try:
        return from_json(value.lower() if value in ("True", "False") else value)
    except ValueError:
        return value


def _choices(schema: Any) -> list[Any]:
    if not isinstance(schema, dict):
        return []
    return [schema["const"]] if "const" in schema else list(_keyword(schema, "enum", list))


def _keyword(schema: dict[str, Any], name: str, kind: type) -> Any:
    """The keyword's value, or an empty one if it is absent or malformed: a server's schema may be anything."""
    value = schema.get(name)
    return value if isinstance(value, kind) else kind()
