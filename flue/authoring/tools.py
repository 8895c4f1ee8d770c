"""A function as a tool: its name, its schema and how to call it."""

import functools
import inspect
import re
from collections.abc import Awaitable, Callable, Iterator, Mapping
from types import FrameType
from typing import Any, TypeVar, overload

import msgspec

from flue._util.concurrency import invoke, invoke_on
from flue.authoring.context import Injected, ToolContext
from flue.authoring.functions import body_of, doc_of, layers, local_names, name_of, open_parameters, read_docstring
from flue.authoring.parameters import Parameters
from flue.errors import Stop, user_code_error
from flue.messages import ToolSpec
from flue.schemas.fingerprint import fingerprint

__all__ = ["Tool", "ToolContext", "ToolError", "tool", "tool_from"]

F = TypeVar("F", bound=Callable[..., Any])

_LEGAL_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")


class ToolError(Exception):
    """Raise this in a tool or a hook to give the model an error result in exactly these words."""


class Tool(msgspec.Struct, frozen=True):
    spec: ToolSpec
    call: Callable[[dict[str, Any], ToolContext], Awaitable[Any]]
    read_only: bool = False
    durable: bool = False
    terminal: bool = False
    approval: bool | Callable[[dict[str, Any]], Awaitable[bool]] = False
    """Whether a call, or a call with these arguments, needs approval by default."""
    claims_read_only: bool = False
    """Whether its MCP server says that it changes nothing. That waives no approval, but makes it no proof of work."""
    resumable: bool = False
    """Whether all its work is in the log, as a subagent's is, so that a repeat of the message can continue a call."""
    is_finish: bool = False
    """Whether it is the tool `finish`, which no hook or policy sees."""
    injected: Injected | None = None


class _Options(msgspec.Struct, frozen=True):
    name: str | None = None
    description: str | None = None
    read_only: bool = False
    durable: bool = False
    terminal: bool = False
    approval: bool | Callable[..., Any] = False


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
    approval: bool | Callable[..., Any] = False,
) -> Callable[[F], F]: ...
def tool(function: Any = None, /, **options: Any) -> Any:
    """Adjust how a function serves as a tool.

    Args:
        name: What the model calls it; by default the function's name.
        description: By default the docstring.
        read_only: It changes nothing, so it needs no approval and may run beside other such calls.
        durable: After a crash it is run again, with its finished `ToolContext.step`s replayed.
        terminal: The run ends when it succeeds, without another model call. Text is the reply, and any other value
            is the result.
        approval: A call needs approval by default. A function of some of the tool's parameters decides for each call.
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
    wrapper.__name__ = name_of(function)
    wrapper.__doc__ = doc_of(function)
    wrapper.__dict__["_flue_options"] = _Options(**msgspec.structs.asdict(_options_of(function)) | options)
    return wrapper


_schema_cache: dict[object, tuple[ToolSpec, Parameters]] = {}
_SCHEMA_CACHE_SIZE = 4096


def tool_from(function: Callable[..., Any], caller: FrameType | None = None) -> Tool:
    """The function's annotations may mention local names of the `caller`, if it was defined there."""
    options = _options_of(function)
    names = local_names(body_of(function), caller)
    key = _cache_key(function, options, names)
    spec, parameters = _schema_cache.get(key) or _read_schema(function, options, names)
    if key:
        if len(_schema_cache) >= _SCHEMA_CACHE_SIZE:
            _schema_cache.clear()
        _schema_cache[key] = (spec, parameters)

    def convert(arguments: dict[str, Any]) -> dict[str, Any]:
        try:
            return parameters.convert(arguments)
        except ValueError as error:
            raise ToolError(f"Invalid arguments: {error}") from None

    async def call(arguments: dict[str, Any], context: ToolContext) -> Any:
        values = convert(arguments)
        injected, thread = await parameters.injected.values(context)
        positional, keywords = parameters.split(values | injected)
        value = await invoke_on(thread, functools.partial(function, *positional, **keywords))
        if inspect.isasyncgen(value):
            return [item async for item in value]
        return await invoke_on(thread, functools.partial(list, value)) if isinstance(value, Iterator) else value

    decide = _approval_function(spec.name, options.approval, parameters) if options.approval else None

    async def needs_approval(arguments: dict[str, Any]) -> bool:
        assert decide
        return await decide(convert(arguments))  # invalid arguments fail here, so nobody is asked about them

    return Tool(
        spec,
        call,
        read_only=options.read_only,
        durable=options.durable,
        terminal=options.terminal,
        approval=needs_approval if decide else False,
        injected=parameters.injected,
    )


def _approval_function(
    tool_name: str, rule: bool | Callable[..., Any], parameters: Parameters
) -> Callable[[dict[str, Any]], Awaitable[bool]]:
    wanted = open_parameters(rule) if callable(rule) else []
    takes_all = any(parameter.kind is parameter.VAR_KEYWORD for parameter in wanted)
    named = [
        parameter for parameter in wanted if parameter.kind not in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL)
    ]
    for parameter in named:
        if parameter.name not in parameters.defaults and parameter.default is parameter.empty:
            known = ", ".join(parameters.defaults) or "none"
            message = f"its approval function takes {parameter.name!r}, which is not one of its parameters ({known})"
            raise TypeError(f"tool {tool_name!r}: {message}")
    names = parameters.defaults.keys() if takes_all else parameters.defaults.keys() & {one.name for one in named}

    async def decide(values: dict[str, Any]) -> bool:
        if not callable(rule):
            return True
        try:
            answer = await invoke(rule, **{name: values.get(name, parameters.defaults[name]) for name in names})
        except (ToolError, Stop):
            raise
        except Exception as error:
            raise user_code_error("agent_error", f"the approval function of {tool_name} failed", error) from error
        return bool(answer)

    return decide


def _options_of(function: Any) -> _Options:
    every = layers(function)
    every.append(type(every[-1]).__call__)  # of a callable object
    return next((layer._flue_options for layer in every if hasattr(layer, "_flue_options")), _Options())


def _cache_key(function: Any, options: _Options, names: Mapping[str, Any]) -> object:
    """Closures are made anew at each render but share their code, so the key covers all else that a schema uses."""
    body = body_of(function)
    binding = [
        (len(layer.args), *layer.keywords) if isinstance(layer, functools.partial) else inspect.ismethod(layer)
        for layer in layers(function)
    ]
    try:
        key = (
            (body.__code__, body.__code__.co_filename, *binding, getattr(function, "__signature__", None)),
            (name_of(function), function.__doc__, body.__doc__, options.name, options.description),
            fingerprint((body.__annotations__, dict(names), body.__defaults__, body.__kwdefaults__)),
        )
        hash(key)
    except (AttributeError, TypeError, RecursionError):
        return None
    return key


def _read_schema(function: Any, options: _Options, names: Mapping[str, Any]) -> tuple[ToolSpec, Parameters]:
    name = options.name or name_of(function)
    if not _LEGAL_NAME.fullmatch(name):
        rule = "use up to 64 ASCII letters, digits, _ and -, starting with a letter or _"
        raise ValueError(f"{name!r} cannot name a tool: {rule}, as in @tool(name='look_up')")
    description, described = read_docstring(doc_of(function) or inspect.cleandoc(body_of(function).__doc__ or ""))
    try:
        parameters = Parameters(function, described, names)
    except TypeError as error:
        raise TypeError(f"tool {name!r}: {error}") from None
    return ToolSpec(name, options.description or description, parameters.schema), parameters
