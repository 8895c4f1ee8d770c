"""A result type given as a JSON Schema."""

from collections.abc import Iterator
from fractions import Fraction
from typing import Any

import jsonschema
from referencing import Registry, Resource
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012

from flue.errors import FlueError
from flue.schemas.leniency import loosen
from flue.schemas.schema import Schema

_REMARKS = {"$schema", "$id", "$comment", "title", "description"}


class JsonSchema(Schema):
    def __init__(self, schema: Any, name: str) -> None:
        super().__init__(Any)
        self.given = schema
        if not isinstance(schema, dict):
            raise FlueError("usage_error", f'{name} must hold a JSON Schema object, such as {{"type": "object"}}')
        try:
            jsonschema.validate(schema, {"properties": {"$schema": {"type": "string"}}})
            kind = jsonschema.validators.validator_for(schema)
            kind.check_schema(schema)
            root = Resource.from_contents(schema, default_specification=DRAFT202012)
            resolver = Registry().resolver_with_root(root)
            _follow_references(root, resolver)
        except Unresolvable as error:
            raise FlueError(
                "usage_error", f"{name} refers to {error.ref}, which is not inside it; copy that in"
            ) from None
        except (jsonschema.SchemaError, jsonschema.ValidationError) as error:
            message = f"{name} is not a valid JSON Schema: {error.message} at `{error.json_path}`. Correct it"
            raise FlueError("usage_error", message) from None
        if schema.keys() - _REMARKS and not schema.keys() & kind.VALIDATORS:
            message = f'{name} checks nothing: it has no keyword such as "type" at its top. Give the JSON Schema itself'
            raise FlueError("usage_error", message)
        kind = jsonschema.validators.extend(kind, {"multipleOf": _multiple_of})  # type: ignore[no-untyped-call]
        # An empty registry: a `$ref` to a URL is never fetched.
        self._validator = kind(schema, registry=Registry())
        # Generators often put the whole type behind one reference, which would hide that it is an object.
        if "$ref" in schema and isinstance(referred := resolver.lookup(schema["$ref"]).contents, dict):
            schema = referred | {key: value for key, value in schema.items() if key != "$ref"}
        self.schema = {key: value for key, value in schema.items() if key not in ("$schema", "$id")}

    def convert(self, value: Any, *, strict: bool = True) -> Any:
        # Under anyOf, the nearest miss says more than "not valid under any of the given schemas".
        errors = [jsonschema.exceptions.best_match([error]) for error in self._validator.iter_errors(value)]
        if errors:
            raise ValueError("; ".join(f"{error.message} - at `{error.json_path}`" for error in errors[:10]))
        return value

    def from_model(self, value: Any) -> Any:
        """The schema decides for itself whether it allows unknown fields."""
        return value if self._validator.is_valid(value) else self.convert(loosen(value, self.given))

    def from_data(self, value: Any) -> Any:
        return self.convert(value)


def _multiple_of(validator: Any, unit: float, value: Any, schema: Any) -> Iterator[jsonschema.ValidationError]:
    """As the numbers are written. In binary, 19.99 is no multiple of 0.01."""
    if validator.is_type(value, "number") and Fraction(str(value)) % Fraction(str(unit)):
        yield jsonschema.ValidationError(f"{value} is not a multiple of {unit}")


def _follow_references(resource: Resource[Any], resolver: Any) -> None:
    """Raises Unresolvable now, not after the model has been paid."""
    if isinstance(resource.contents, dict) and isinstance(reference := resource.contents.get("$ref"), str):
        resolver.lookup(reference)
    for inner in resource.subresources():
        _follow_references(inner, resolver.in_subresource(inner))
