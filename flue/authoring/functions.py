"""Reading a callable's name, docstring, parameters and annotations, through partials, decorators and instances."""

import builtins
import functools
import inspect
import re
import sys
import typing
from collections.abc import Mapping
from contextlib import suppress
from types import CodeType, FrameType, SimpleNamespace
from typing import Any

_TITLE = r"(?:Args|Arguments|Params|(?:Other )?Parameters|Attributes)"
_INDENTED = r"(?:\n*[ \t].*\n)"
_GOOGLE = rf"{_TITLE}: *\n{_INDENTED}+"
_NUMPY = rf"{_TITLE} *\n-+ *\n(?:\n*[*\w]+(?:, ?[*\w]+)*(?: ?:.+)?\n(?!-){_INDENTED}*)+"
_SPHINX = rf"(?:[:@](?:param|parameter|arg|argument|key|keyword|type) .*\n{_INDENTED}*)+"
_PARAMETERS = rf"(?m)^(?:{_GOOGLE}|{_NUMPY}|{_SPHINX})"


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
    """The parameters that no partial has bound."""
    partials = [layer for layer in layers(function) if isinstance(layer, functools.partial)]
    if partials:  # make the partial again, because one that has been given `__wrapped__` shows the unbound signature
        function = functools.partial(partials[0].func, *partials[0].args, **partials[0].keywords)
    bound = {name for partial in partials for name in partial.keywords}
    return [parameter for name, parameter in inspect.signature(function).parameters.items() if name not in bound]


def required_parameters(function: Any) -> list[inspect.Parameter]:
    """The positional parameters that a caller must fill."""
    try:
        parameters = open_parameters(function)
    except ValueError:  # some built-in functions have no signature
        return []
    return [one for one in parameters if one.default is one.empty and one.kind <= one.POSITIONAL_OR_KEYWORD]


def is_async(function: Any) -> bool:
    """Whether it is a coroutine function or an async generator, or wraps one."""
    candidates = [*layers(function), body_of(function)]
    return any(inspect.iscoroutinefunction(one) or inspect.isasyncgenfunction(one) for one in candidates)


def resolved_annotation(function: Any, annotation: Any, local_names: Mapping[str, Any], **fallback_names: Any) -> Any:
    """Evaluate one annotation. Others that flue does not need, such as the return type, may not resolve."""
    if annotation is inspect.Parameter.empty:
        return Any
    body = body_of(function)
    module = getattr(body, "__globals__", None) or vars(sys.modules[body.__module__ or "builtins"])
    holder = SimpleNamespace(__annotations__={"value": annotation})
    try:
        return typing.get_type_hints(holder, fallback_names | module, dict(local_names), include_extras=True)["value"]
    except NameError as error:
        raise TypeError(f"{error}; import or define it at the top of the module, not only for type checkers") from None


def local_names(body: Any, caller: FrameType | None) -> dict[str, Any]:
    """The local values that a nested function's quoted annotations may mean: from its closure, or from around it."""
    if "<locals>" not in getattr(body, "__qualname__", "") or not hasattr(body, "__code__"):
        return {}
    written = " ".join(map(_quoted_parts, body.__annotations__.values()))
    if not (words := re.findall(r"\w+", written)):
        return {}
    found = dict(caller.f_locals) if caller and _defines(caller.f_code, body.__code__) else {}
    for name, cell in zip(body.__code__.co_freevars, body.__closure__ or (), strict=True):
        with suppress(ValueError):  # not assigned yet
            found[name] = cell.cell_contents

    def is_meant(name: str) -> bool:
        # A local such as `date` may have been assigned only after the function was defined.
        is_global = name in body.__globals__ or hasattr(builtins, name)
        return not is_global or isinstance(found[name], type) or typing.get_origin(found[name]) is not None

    return {name: found[name] for name in words if name in found and is_meant(name)}


def _quoted_parts(hint: Any) -> str:
    """The parts of an annotation that are still text."""
    if isinstance(hint, str | typing.ForwardRef):
        return getattr(hint, "__forward_arg__", str(hint))
    return " ".join(map(_quoted_parts, typing.get_args(hint)))


def _defines(outer: CodeType, inner: CodeType) -> bool:
    return outer.co_filename == inner.co_filename and inner.co_qualname.startswith(f"{outer.co_qualname}.<locals>.")


def read_docstring(docstring: str) -> tuple[str, dict[str, str | None]]:
    """Split a Google, NumPy or Sphinx docstring into its description and the descriptions of its parameters."""
    described: dict[str, str | None] = {}

    def take(section: re.Match[str]) -> str:
        import docstring_parser

        # The parser treats the indentation of a docstring's first line specially, so the section must not be first.
        items = docstring_parser.parse(f"Summary.\n\n{section[0]}").params
        described.update({name.strip(): item.description for item in items for name in item.arg_name.split(",")})
        return "" if items else section[0]

    if re.search(r"(?m): *$|^-|^[:@]", docstring):  # spares most tools the compiling of the long pattern
        docstring = re.sub(_PARAMETERS, take, docstring + "\n")
    return re.sub(r"\n{3,}", "\n\n", docstring).strip(), described


def bound_values(function: Any) -> list[Any]:
    """What tells apart the copies of a function that a factory makes: its closure, partial arguments and instance."""
    values: list[Any] = []
    every = layers(function)
    for layer in every:
        if isinstance(layer, functools.partial):
            values += [*layer.args, *layer.keywords.values()]
    inner = every[-1]
    if not inspect.isfunction(inner):
        return [*values, getattr(inner, "__self__", inner)]
    for cell in inner.__closure__ or ():
        with suppress(ValueError):  # not assigned yet
            values.append(cell.cell_contents)
    return [*values, *(inner.__defaults__ or ()), *(inner.__kwdefaults__ or {}).values()]
