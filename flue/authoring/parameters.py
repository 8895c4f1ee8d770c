"""A function's parameters as one JSON Schema, and a model's arguments fitted to them."""

import inspect
import sys
import typing
from collections.abc import Mapping
from contextlib import suppress
from types import SimpleNamespace
from typing import Annotated, Any

from flue._util.text import from_json, json_copy
from flue.authoring.functions import body_of, open_parameters
from flue.schemas.schema import Schema, schema_for
from flue.schemas.tidy import alternatives, remarks

_NONE = inspect.Parameter.empty


class Parameters:
    """A parameter annotated with `context_type` is filled by the runner, and hidden from the model."""

    def __init__(
        self, function: Any, described: Mapping[str, str | None], names: Mapping[str, Any], context_type: type
    ) -> None:
        self.schema: dict[str, Any] = {
            "type": "object",
            "properties": {},
            "required": [],
            "additionalProperties": False,
        }
        self._shapes: dict[str, Schema] = {}
        self._contexts: list[str] = []
        self._fields: dict[str, Any] = {}
        """Defaults that are written as `pydantic.Field(...)`."""
        parameters, body = open_parameters(function), body_of(function)
        if [parameter.kind.name for parameter in parameters] == ["VAR_POSITIONAL", "VAR_KEYWORD"]:
            raise TypeError("it takes only *args and **kwargs; if it is a decorator's wrapper, use functools.wraps")
        self._positional = [parameter for parameter in parameters if parameter.kind is parameter.POSITIONAL_ONLY]
        module = getattr(body, "__globals__", None) or vars(sys.modules[body.__module__ or "builtins"])
        known = {context_type.__name__: context_type} | module  # it may be imported only for type checkers

        for parameter in parameters:
            name = parameter.name
            try:
                if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
                    unpacks = typing.get_origin(parameter.annotation) is typing.Unpack
                    if parameter.kind is parameter.VAR_KEYWORD and (unpacks or "Unpack[" in str(parameter.annotation)):
                        self._add_keywords(typing.get_args(_resolved(parameter, known, names))[0], described)
                elif context_type in alternatives(hint := _resolved(parameter, known, names)):
                    self._contexts.append(name)
                else:
                    self._add(name, hint, parameter.default, described.get(name))
            except TypeError as error:
                raise TypeError(f"parameter {name!r}: {error}") from None
        self.schema = json_copy(self.schema)

    def bind(self, arguments: dict[str, Any], context: object) -> tuple[list[Any], dict[str, Any]]:
        """The positional and keyword arguments of a call. Raises ValueError, which names all that is wrong."""
        required = self.schema["required"]
        problems = [f"missing required field `{name}`" for name in required if name not in arguments]
        values = {name: field.get_default(call_default_factory=True) for name, field in self._fields.items()}
        for name, value in arguments.items():
            if name not in self._shapes:
                problems.append(f"unknown field `{name}` (the fields: {', '.join(self._shapes) or 'none'})")
                continue
            try:
                values[name] = _leniently(self._shapes[name], value)
            except ValueError as error:
                if value is not None or name in required:  # else null is a model's way to leave it out
                    problem, _, path = str(error).partition(" - at `$")
                    problems.append(f"{problem} - at `$.{name}{path or '`'}")
        if problems:
            raise ValueError("; ".join(problems))
        values |= dict.fromkeys(self._contexts, context)
        return [values.pop(parameter.name, parameter.default) for parameter in self._positional], values

    def _add(self, name: str, hint: Any, default: Any, description: str | None) -> None:
        if type(default).__name__ == "FieldInfo":
            field, hint = default, Annotated[hint, default]
            default = _NONE if field.is_required() else field.get_default(call_default_factory=True)
            self._fields |= {} if default is _NONE else {name: field}
        if description and "description" not in remarks(hint):
            hint = Annotated[hint, description]
        shape = self._shapes[name] = schema_for(hint)
        schema = dict(shape.schema)
        if definitions := schema.pop("$defs", None):
            self.schema.setdefault("$defs", {}).update(definitions)
        if default is _NONE:
            self.schema["required"].append(name)
        elif isinstance(plain := getattr(default, "_value_", default), str | int | float):
            schema["default"] = plain
        self.schema["properties"][name] = schema

    def _add_keywords(self, typed_dict: Any, described: Mapping[str, str | None]) -> None:
        required = schema_for(typed_dict).schema.get("required", ())
        for name, hint in typing.get_type_hints(typed_dict, include_extras=True).items():
            if typing.get_origin(hint) in (typing.Required, typing.NotRequired):
                (hint,) = typing.get_args(hint)
            self._add(name, hint, _NONE if name in required else None, described.get(name))


def _resolved(parameter: inspect.Parameter, known: dict[str, Any], names: Mapping[str, Any]) -> Any:
    """One at a time: the annotations that no model sees, such as the return type, need not resolve."""
    if parameter.annotation is _NONE:
        return Any
    holder = SimpleNamespace(__annotations__={"it": parameter.annotation})
    try:
        return typing.get_type_hints(holder, known, dict(names), include_extras=True)["it"]
    except NameError as error:
        raise TypeError(f"{error}; import or define it at the top of the module, not only for type checkers") from None


def _leniently(shape: Schema, value: Any) -> Any:
    """Models often quote a number, or a whole list or object."""
    try:
        return shape.convert(value, strict=False)
    except ValueError:
        if isinstance(value, str) and value.lstrip().startswith(("[", "{")):
            with suppress(ValueError):
                return shape.convert(from_json(value), strict=False)
        raise
