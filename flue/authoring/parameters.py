"""A function's parameters as one JSON Schema, and a model's arguments fitted to them."""

import inspect
import typing
from collections.abc import Mapping
from typing import Annotated, Any

from flue._util.text import json_copy
from flue.authoring.context import Injected, ToolContext
from flue.authoring.functions import open_parameters, resolved_annotation
from flue.schemas.schema import Schema, schema_for
from flue.schemas.tidy import remarks

_NO_DEFAULT = inspect.Parameter.empty


class Parameters:
    """The parameters of one tool. Those that flue fills, a `ToolContext` or a `Resource`, are hidden from the model."""

    def __init__(self, function: Any, described: Mapping[str, str | None], names: Mapping[str, Any]) -> None:
        self.schema: dict[str, Any] = {
            "type": "object",
            "properties": {},
            "required": [],
            "additionalProperties": False,
        }
        self.injected = Injected(function)
        self.defaults: dict[str, Any] = {}
        self._schemas: dict[str, Schema] = {}
        self._fields: dict[str, Any] = {}
        """Defaults that are written as `pydantic.Field(...)`."""
        parameters = open_parameters(function)
        if [parameter.kind.name for parameter in parameters] == ["VAR_POSITIONAL", "VAR_KEYWORD"]:
            raise TypeError("it takes only *args and **kwargs; if it is a decorator's wrapper, use functools.wraps")
        self._positional = [parameter for parameter in parameters if parameter.kind is parameter.POSITIONAL_ONLY]

        def hint_of(parameter: inspect.Parameter) -> Any:
            # ToolContext may be imported only for type checkers.
            return resolved_annotation(function, parameter.annotation, names, ToolContext=ToolContext)

        for parameter in parameters:
            name = parameter.name
            try:
                if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
                    unpacks = typing.get_origin(parameter.annotation) is typing.Unpack
                    if parameter.kind is parameter.VAR_KEYWORD and (unpacks or "Unpack[" in str(parameter.annotation)):
                        self._add_keywords(typing.get_args(hint_of(parameter))[0], described)
                elif not self.injected.take(name, hint := hint_of(parameter)):
                    self._add(name, hint, parameter.default, described.get(name))
            except TypeError as error:
                raise TypeError(f"parameter {name!r}: {error}") from None
        self.schema = json_copy(self.schema)

    def convert(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """A model's arguments as their Python types. Raises ValueError, which names all that is wrong."""
        required = self.schema["required"]
        problems = [f"missing required field `{name}`" for name in required if name not in arguments]
        values = {name: field.get_default(call_default_factory=True) for name, field in self._fields.items()}
        for name, value in arguments.items():
            if name not in self._schemas:
                problems.append(f"unknown field `{name}` (the fields: {', '.join(self._schemas) or 'none'})")
                continue
            try:
                values[name] = self._schemas[name].from_model(value)
            except ValueError as error:
                if value is not None or name in required:  # else null is a model's way to leave it out
                    problem, _, path = str(error).partition(" - at `$")
                    problems.append(f"{problem} - at `$.{name}{path or '`'}")
        if problems:
            raise ValueError("; ".join(problems))
        return values

    def split(self, values: dict[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        """The positional and the keyword arguments of a call."""
        return [values.pop(parameter.name, parameter.default) for parameter in self._positional], values

    def _add(self, name: str, hint: Any, default: Any, description: str | None) -> None:
        if type(default).__name__ == "FieldInfo":
            field = default
            hint = Annotated[hint, field]
            default = _NO_DEFAULT if field.is_required() else field.get_default(call_default_factory=True)
            if default is not _NO_DEFAULT:
                self._fields[name] = field
        if description and "description" not in remarks(hint):
            hint = Annotated[hint, description]
        self._schemas[name] = schema_for(hint)
        self.defaults[name] = default
        schema = dict(self._schemas[name].schema)
        if definitions := schema.pop("$defs", None):
            self.schema.setdefault("$defs", {}).update(definitions)
        if default is _NO_DEFAULT:
            self.schema["required"].append(name)
        elif isinstance(plain := getattr(default, "_value_", default), str | int | float):
            schema["default"] = plain
        self.schema["properties"][name] = schema

    def _add_keywords(self, typed_dict: Any, described: Mapping[str, str | None]) -> None:
        required = schema_for(typed_dict).schema.get("required", ())
        for name, hint in typing.get_type_hints(typed_dict, include_extras=True).items():
            if typing.get_origin(hint) in (typing.Required, typing.NotRequired):
                (hint,) = typing.get_args(hint)
            self._add(name, hint, _NO_DEFAULT if name in required else None, described.get(name))
