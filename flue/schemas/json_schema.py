"""A result type given as a JSON Schema."""

import copy
from typing import Any

import jsonschema
from referencing import Registry, Resource
from referencing.exceptions import Unresolvable
from referencing.jsonschema import specification_with

from flue.errors import FlueError
from flue.schemas import keywords
from flue.schemas.leniency import loosen
from flue.schemas.schema import PROBLEMS_SHOWN, Schema

_ANNOTATIONS = {"$schema", "$id", "$comment", "title", "description"}
_DRAFTS = {
    "draft-03": jsonschema.Draft3Validator,
    "draft-04": jsonschema.Draft4Validator,
    "draft-06": jsonschema.Draft6Validator,
    "draft-07": jsonschema.Draft7Validator,
    "draft/2019-09": jsonschema.Draft201909Validator,
}


class JsonSchema(Schema):
    def __init__(self, schema: Any, name: str) -> None:
        """`name` says in errors where the schema came from."""
        super().__init__(Any)
        self.given = schema
        if not isinstance(schema, dict):
            raise FlueError("usage_error", f'{name} must hold a JSON Schema object, such as {{"type": "object"}}')
        draft = _draft_of(schema)
        schema = copy.deepcopy(schema)
        try:
            # The check of formats would read the schema's patterns as Python's.
            draft.check_schema(schema, format_checker=None)
            root = specification_with(draft.META_SCHEMA["$schema"]).create_resource(schema)
            resolver = Registry().resolver_with_root(root)
            _prepare(root, resolver, draft)
        except Unresolvable as error:
            message = f"{name} refers to {error.ref}, which is not inside it; copy that schema into it"
            raise FlueError("usage_error", message) from None
        except jsonschema.SchemaError as error:
            message = f"{name} is not a valid JSON Schema: {error.message} at `{error.json_path}`. Correct it"
            raise FlueError("usage_error", message) from None
        except ValueError as error:
            raise FlueError("usage_error", f"{name} is not a valid JSON Schema: {error}. Correct it") from None
        if schema.keys() - _ANNOTATIONS and not schema.keys() & draft.VALIDATORS:
            message = f'{name} checks nothing: it has no keyword such as "type" at its top. Give the JSON Schema itself'
            raise FlueError("usage_error", message)
        # With an empty registry, a `$ref` to a URL is never fetched.
        validator = keywords.validator_class(draft)
        self._validator = validator(schema, registry=Registry(), format_checker=keywords.format_checker())
        # Generators often put the whole type behind one reference, which would hide that it is an object.
        if "$ref" in schema and isinstance(referred := resolver.lookup(schema["$ref"]).contents, dict):
            schema = referred | {key: value for key, value in schema.items() if key != "$ref"}
        self.schema = {key: value for key, value in schema.items() if key not in ("$schema", "$id")}

    def convert(self, value: Any, *, strict: bool = True) -> Any:
        # Under anyOf, the nearest miss says more than "not valid under any of the given schemas".
        errors = [jsonschema.exceptions.best_match([error]) for error in self._validator.iter_errors(value)]
        if errors:
            raise ValueError(
                "; ".join(f"{error.message} - at `{error.json_path}`" for error in errors[:PROBLEMS_SHOWN])
            )
        return value

    def from_model(self, value: Any) -> Any:
        """The schema decides for itself whether it allows unknown fields."""
        return value if self._validator.is_valid(value) else self.convert(loosen(value, self.given))

    def from_data(self, value: Any) -> Any:
        return self.convert(value)


def _draft_of(schema: dict[str, Any]) -> Any:
    """The validator of the draft that `$schema` names, with `http` or `https`. The default is the newest."""
    address = str(schema.get("$schema"))
    named = (draft for name, draft in _DRAFTS.items() if f"json-schema.org/{name}/" in address)
    return next(named, jsonschema.Draft202012Validator)


def _prepare(resource: Resource[Any], resolver: Any, draft: Any) -> None:
    """Raise for a broken reference or pattern now, not after the model has been paid."""
    schema = resource.contents
    if isinstance(schema, dict):
        if isinstance(reference := schema.get("$ref"), str):
            resolver.lookup(reference)
        for pattern in (schema.get("pattern", ""), *schema.get("patternProperties", ())):
            keywords.searcher(pattern)
        # Wherever `jsonschema` meets `$schema`, it goes back to its own validator, without our keywords.
        if _draft_of(schema) is draft:
            schema.pop("$schema", None)
    for inner in resource.subresources():
        _prepare(inner, resolver.in_subresource(inner), draft)
