"""A function as a tool: its name, its schema and how to call it."""

import functools
import inspect
import re
from collections.abc import Awaitable, Callable, Iterator, Mapping
from types import FrameType
from typing import Any, Protocol, TypeVar, overload

import msgspec

from flue._util.concurrency import invoke
from flue._util.text import fix_surrogates, json_copy
from flue.authoring.functions import body_of, doc_of, layers, local_names, name_of, read_docstring
from flue.authoring.parameters import Parameters
from flue.messages import ToolSpec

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


class StepNames:
    """Those of one call's steps."""

    def __init__(self) -> None:
        self._taken: set[str] = set()

    def claim(self, name: object) -> str:
        if (name := fix_surrogates(str(name))) in self._taken:
            raise ValueError(f"duplicate step name {name!r}; give each step of a call its own")
        self._taken.add(name)
        return name

    async def run(self, name: str, function: Callable[[], Any]) -> Any:
        """The step's JSON value. One that fails gives its name back, so that the tool may try it again."""
        try:
            return json_copy(await invoke(function))
        except Exception:
            self._taken.discard(name)
            raise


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
    wrapper.__name__, wrapper.__doc__ = name_of(function), doc_of(function)
    wrapper.__dict__["_flue_options"] = _Options(**msgspec.structs.asdict(_options_of(function)) | options)
    return wrapper


_derived: dict[object, tuple[ToolSpec, Parameters]] = {}
_DERIVED_KEPT = 4096


def tool_from(function: Callable[..., Any], caller: FrameType | None = None) -> Tool:
    """The function's annotations may mention local names of the `caller`, if it was defined there."""
    options, names = _options_of(function), local_names(body_of(function), caller)
    key = _cache_key(function, options, names)
    spec, parameters = derived = _derived.get(key) or _derive(function, options, names)
    if key:
        if len(_derived) >= _DERIVED_KEPT:
            _derived.clear()
        _derived[key] = derived

    async def call(arguments: dict[str, Any], context: ToolContext) -> Any:
        try:
            positional, keywords = parameters.bind(arguments, context)
        except ValueError as error:
            raise ToolError(f"Invalid arguments: {error}") from None
        value = await invoke(function, *positional, **keywords)
        if inspect.isasyncgen(value):
            return [item async for item in value]
        return await invoke(list, value) if isinstance(value, Iterator) else value

    return Tool(spec, call, options.read_only, options.durable, options.terminal)


def _options_of(function: Any) -> _Options:
    return next((layer._flue_options for layer in layers(function) if hasattr(layer, "_flue_options")), _Options())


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
            (name_of(function), function.__doc__, body.__doc__, options),
            (*body.__annotations__.items(), *names.items(), repr((body.__defaults__, body.__kwdefaults__))),
        )
        hash(key)
    except (AttributeError, TypeError):
        return None
    return key


def _derive(function: Any, options: _Options, names: Mapping[str, Any]) -> tuple[ToolSpec, Parameters]:
    name = options.name or name_of(function)
    if not _LEGAL_NAME.fullmatch(name):
        rule = "use up to 64 ASCII letters, digits, _ and -, starting with a letter or _"
        raise ValueError(f"{name!r} cannot name a tool: {rule}, as in @tool(name='look_up')")
    description, described = read_docstring(doc_of(function) or inspect.cleandoc(body_of(function).__doc__ or ""))
    try:
        parameters = Parameters(function, described, names, ToolContext)
    except TypeError as error:
        raise TypeError(f"tool {name!r}: {error}") from None
    return ToolSpec(name, options.description or description, parameters.schema), parameters
