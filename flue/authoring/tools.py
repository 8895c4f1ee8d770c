"""A function as a tool: its name, its schema and how to call it."""

import functools
import inspect
import re
import typing
from collections.abc import Awaitable, Callable, Mapping
from typing import Annotated, Any, Protocol, TypeVar, overload

import msgspec

from flue.authoring.shapes import Shape
from flue.concurrency import invoke
from flue.messages import ToolSpec
from flue.text import json_copy

F = TypeVar("F", bound=Callable[..., Any])

_LEGAL_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")


class ToolContext(Protocol):
    """Annotate a tool's parameter with this to receive it. The model does not see that parameter.

    `step` and `prompt` return their value in a sync tool and are awaited in an async one.
    """

    call_id: str

    @property
    def sandbox(self) -> Any:
        """The sandbox of `use_sandbox`."""

    def log(self, text: object) -> None:
        """Show a line on stderr and in the event stream. The model does not see it."""

    def step(self, name: str, function: Callable[[], Any]) -> Any:
        """Call `function` and store its JSON value, which a durable tool gets back when it is run again."""

    def prompt(self, text: str, *, result: Any = None) -> Any:
        """Ask the agent's model, apart from the conversation, for text or for a value of the type `result`."""


class ToolError(Exception):
    """An error result in exactly these words."""


class Tool(msgspec.Struct, frozen=True):
    spec: ToolSpec
    call: Callable[[dict[str, Any], ToolContext], Awaitable[Any]]
    read_only: bool = False
    durable: bool = False
    terminal: bool = False
    on_error: Callable[[str], None] | None = None


class _Options(msgspec.Struct, frozen=True):
    name: str | None = None
    description: str | None = None
    read_only: bool = False
    durable: bool = False
    terminal: bool = False


@overload
def tool(function: F, /, **options: Any) -> F: ...
@overload
def tool(
    *,
    name: str | None = None,
    description: str | None = None,
    read_only: bool = False,
    durable: bool = False,
    terminal: bool = False,
) -> Callable[[F], F]: ...
def tool(function: Any = None, /, **options: Any) -> Any:
    """Adjust how a function serves as a tool.

    Args:
        name: What the model calls it; by default the function's name.
        description: By default the docstring.
        read_only: It changes nothing, so it needs no approval and may run beside other such calls.
        durable: After a crash it is run again, with its finished `ToolContext.step`s replayed.
        terminal: The run ends when it succeeds, without another model call.
    """
    if function is None:
        return functools.partial(tool, **options)
    if not callable(function):
        raise TypeError(f"give the name by keyword: @tool(name={function!r})")

    # A wrapper, so that the options do not stick to a function that other agents use too.
    async def call_async(*args: Any, **kwargs: Any) -> Any:
        return await function(*args, **kwargs)

    def call(*args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs)

    wrapper = functools.wraps(function)(call_async if inspect.iscoroutinefunction(function) else call)
    wrapper.__dict__["_flue_options"] = _Options(**options)
    return wrapper


class _Signature(msgspec.Struct, frozen=True):
    spec: ToolSpec
    arguments: Shape
    contexts: tuple[str, ...]
    positional: tuple[inspect.Parameter, ...]


_signatures: dict[object, _Signature] = {}
_SIGNATURES_KEPT = 4096


def tool_from(function: Callable[..., Any], scope: Callable[[], Mapping[str, Any]] = dict) -> Tool:
    """`scope` gives the local names that the function's annotations may mention."""
    options: _Options = getattr(function, "_flue_options", _Options())
    key = _cache_key(function, options)
    if (signature := _signatures.get(key)) is None:
        try:
            signature = _derive(function, options, {})
        except NameError:
            signature, key = _derive(function, options, scope()), None
        if key:
            if len(_signatures) >= _SIGNATURES_KEPT:
                _signatures.clear()
            _signatures[key] = signature

    async def call(arguments: dict[str, Any], context: ToolContext) -> Any:
        try:
            converted = signature.arguments.convert(arguments, strict=False)
        except ValueError as error:
            raise ToolError(f"Invalid arguments: {error}") from None
        values = {name: getattr(converted, name) for name in arguments} | dict.fromkeys(signature.contexts, context)
        positional = [values.pop(parameter.name, parameter.default) for parameter in signature.positional]
        return await invoke(function, *positional, **values)

    return Tool(signature.spec, call, options.read_only, options.durable, options.terminal)


def _cache_key(function: Callable[..., Any], options: _Options) -> object:
    """Closures are made anew at each render but share their code, so the key covers all else that a schema uses."""
    inner: Any = inspect.unwrap(function)
    try:
        key = (
            (inner.__code__, inner.__code__.co_filename, inspect.ismethod(function), inspect.ismethod(inner)),
            (function.__name__, function.__doc__, options, getattr(function, "__signature__", None)),
            (*inner.__annotations__.items(), repr((inner.__defaults__, inner.__kwdefaults__))),
        )
        hash(key)
    except (AttributeError, TypeError):
        return None
    return key


def _derive(function: Callable[..., Any], options: _Options, scope: Mapping[str, Any]) -> _Signature:
    source: Any = inspect.unwrap(function)
    source = source.func if isinstance(source, functools.partial) else function
    name = options.name or getattr(source, "__name__", type(source).__name__)
    if not _LEGAL_NAME.fullmatch(name):
        raise ValueError(
            f"{name!r} cannot name a tool: use up to 64 ASCII letters, digits, _ and -, as in @tool(name='look_up')"
        )
    description, described = _read_docstring(inspect.getdoc(source) or "")
    annotated = source if inspect.isroutine(source) else type(source).__call__
    hints = typing.get_type_hints(annotated, localns=scope or None, include_extras=True)
    bound = getattr(inspect.unwrap(function), "keywords", {})
    parameters = [
        parameter
        for parameter in inspect.signature(function).parameters.values()
        if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD) and parameter.name not in bound
    ]
    contexts = tuple(p.name for p in parameters if hints.get(p.name) in (ToolContext, ToolContext | None))
    fields = [_field(p, hints.get(p.name, Any), described.get(p.name)) for p in parameters if p.name not in contexts]
    arguments = Shape(msgspec.defstruct("Arguments", fields, kw_only=True, forbid_unknown_fields=True))
    try:
        schema = arguments.schema
    except TypeError as error:
        raise TypeError(f"tool {name!r} has a parameter that JSON cannot express: {error}") from None
    spec = ToolSpec(name, options.description or description, json_copy(schema))
    return _Signature(spec, arguments, contexts, tuple(p for p in parameters if p.kind is p.POSITIONAL_ONLY))


def _field(parameter: inspect.Parameter, hint: Any, description: str | None) -> tuple[str, Any, Any]:
    notes = [getattr(note, "description", note) for note in getattr(hint, "__metadata__", ())]
    description = next((note for note in notes if isinstance(note, str)), description)
    default = parameter.default
    if default is None and hint is not Any:
        hint = typing.Optional[hint]  # noqa: UP045  (`|` is not defined for every kind of annotation)
    if description:
        hint = Annotated[hint, msgspec.Meta(description=description)]
    if default is parameter.empty:
        return parameter.name, hint, msgspec.NODEFAULT
    # Only what the model gave is passed on, so a default that JSON cannot show just marks the field optional.
    shown = isinstance(default, str | int | float | None)
    return parameter.name, hint, default if shown else msgspec.field(default_factory=lambda: None)


def _read_docstring(docstring: str) -> tuple[str, dict[str, str | None]]:
    """The tool's description, and its parameters'."""
    if ":" not in docstring or "\n" not in docstring:
        return docstring, {}
    import docstring_parser

    parsed = docstring_parser.parse(docstring)
    if not parsed.params:
        return docstring, {}
    described = {parameter.arg_name: parameter.description for parameter in parsed.params}
    parsed.meta = [section for section in parsed.meta if section not in parsed.params]
    return docstring_parser.compose(parsed).strip(), described
