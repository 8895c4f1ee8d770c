"""A result type given as a JSON Schema."""

from typing import Any

import jsonschema
import referencing
from referencing.exceptions import Unresolvable

from flue.authoring.shapes import Shape
from flue.errors import FlueError


class SchemaShape(Shape):
    def __init__(self, schema: Any, name: str) -> None:
        super().__init__(Any)
        if not isinstance(schema, dict):
            raise FlueError("usage_error", f'{name} must hold a JSON Schema object, such as {{"type": "object"}}')
        kind = jsonschema.validators.validator_for(schema)
        try:
            kind.check_schema(schema)
        except jsonschema.SchemaError as error:
            message = f"{name} is not a valid JSON Schema: {error.message} at `{error.json_path}`. Correct it"
            raise FlueError("usage_error", message) from None
        # An empty registry: a `$ref` to a URL is never fetched.
        self._validator = kind(schema, registry=referencing.Registry())
        self.schema = {key: value for key, value in schema.items() if key not in ("$schema", "$id")}

    def convert(self, value: Any, *, strict: bool = True) -> Any:
        try:
            problems = [f"{error.message} - at `{error.json_path}`" for error in self._validator.iter_errors(value)]
        except Unresolvable as error:
            raise ValueError(f"the schema refers to {error.ref}, which is not inside it") from None
        if problems:
            raise ValueError("; ".join(problems[:10]))
        return value
