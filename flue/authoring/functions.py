"""What a callable says about itself, through partials, decorators and instances."""

import builtins
import functools
import inspect
import re
import typing
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any


def layers(function: Any) -> list[Any]:
    """`function` and all that it wraps, outermost first."""
    inner = function.func if isinstance(function, functools.partial) else getattr(function, "__wrapped__", None)
    return [function] if inner is None else [function, *layers(inner)]


def name_of(function: Any) -> str:
    every = layers(function)
    return next((layer.__name__ for layer in every if hasattr(layer, "__name__")), type(every[-1]).__name__)


def doc_of(function: Any) -> str:
    if isinstance(function, functools.partial):
        return inspect.cleandoc(vars(function).get("__doc__") or "") or doc_of(function.func)
    return inspect.getdoc(function) or ""


def body_of(function: Any) -> Any:
    """The function or class that holds the annotations."""
    inner = layers(function)[-1]
    return inner if inspect.isroutine(inner) or inspect.isclass(inner) else inspect.unwrap(type(inner).__call__)


def open_parameters(function: Any) -> list[inspect.Parameter]:
    """Those that no partial has bound."""
    partials = [layer for layer in layers(function) if isinstance(layer, functools.partial)]
    if partials:  # afresh, because a partial that has been given `__wrapped__` shows the unbound signature
        function = functools.partial(partials[0].func, *partials[0].args, **partials[0].keywords)
    bound = {name for partial in partials for name in partial.keywords}
    return [parameter for name, parameter in inspect.signature(function).parameters.items() if name not in bound]


def local_names(body: Any, scope: Callable[[], Mapping[str, Any]]) -> dict[str, Any]:
    """The local values that a nested function's quoted annotations may mean: from its closure, or from `scope`."""
    if "<locals>" not in getattr(body, "__qualname__", "") or not hasattr(body, "__code__"):
        return {}
    written = " ".join(str(hint) for hint in body.__annotations__.values() if type(hint) is not type)
    if not (words := re.findall(r"\w+", written)):
        return {}
    found = dict(scope())
    for name, cell in zip(body.__code__.co_freevars, body.__closure__ or (), strict=True):
        with suppress(ValueError):  # not assigned yet
            found[name] = cell.cell_contents

    def is_meant(name: str) -> bool:
        # `scope` may not be where the function was defined, so only a type there hides a global.
        is_global = name in body.__globals__ or hasattr(builtins, name)
        return not is_global or isinstance(found[name], type) or typing.get_origin(found[name]) is not None

    return {name: found[name] for name in words if name in found and is_meant(name)}


def read_docstring(docstring: str) -> tuple[str, dict[str, str | None]]:
    """A Google, NumPy or Sphinx docstring without its parameters, and what it says of each."""
    if "\n" not in docstring or not (":" in docstring or "---" in docstring):
        return docstring, {}
    import docstring_parser

    parsed = docstring_parser.parse(docstring)
    if not parsed.params:
        return docstring, {}
    described = {name.strip(): item.description for item in parsed.params for name in item.arg_name.split(",")}
    paragraphs = [(parsed.description or "").strip()]
    for section in parsed.meta:
        text = "\n".join(filter(None, (getattr(section, "snippet", None), section.description)))
        if text and section not in parsed.params:
            raised = f" {section.type_name or ''}" if isinstance(section, docstring_parser.DocstringRaises) else ""
            paragraphs.append(f"{section.args[0].capitalize()}{raised}: {text}")
    return "\n\n".join(filter(None, paragraphs)), described
