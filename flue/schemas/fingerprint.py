"""Compares annotations by what they say.

An agent function runs before every model call, and makes the annotations of its nested tools anew each time. Two
calls of `pydantic.Field(max_length=9)` give objects that are not equal, so they cannot serve as the key of a cache.
"""

import types
import typing
from collections.abc import Hashable
from typing import Any

import msgspec


def fingerprint(annotation: Any) -> object:
    """A key that is equal for two annotations that give the same schema and the same checks."""
    kind = type(annotation)
    if kind in (str, int, float, bool) or isinstance(annotation, type) or annotation is None:
        return kind, annotation
    if kind in (list, tuple):
        return kind, *map(fingerprint, annotation)
    if kind is dict:
        return kind, *((name, fingerprint(value)) for name, value in annotation.items() if value is not None)
    if origin := typing.get_origin(annotation):
        return origin, *map(fingerprint, typing.get_args(annotation))
    if kind is types.FunctionType and not (annotation.__closure__ or annotation.__kwdefaults__):
        return annotation.__code__, id(annotation.__globals__), fingerprint(annotation.__defaults__)
    if kind is msgspec.Meta:
        return kind, repr(annotation)
    if kind.__module__.startswith(("pydantic.", "annotated_types")):
        return kind, fingerprint(_settings_of(annotation))
    return kind, annotation if isinstance(annotation, Hashable) else repr(annotation)


def _settings_of(constraint: Any) -> Any:
    import dataclasses

    if hasattr(constraint, "asdict"):  # the result of `Field`
        return constraint.asdict()
    if dataclasses.is_dataclass(constraint):
        return {field.name: getattr(constraint, field.name) for field in dataclasses.fields(constraint)}
    return getattr(constraint, "__dict__", None) or repr(constraint)
