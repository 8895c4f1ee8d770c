"""The hooks: how an agent function says what it needs."""

import inspect
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar, overload

from flue._util.text import fix_surrogates, json_copy
from flue.authoring.agent import Agent, AgentFunction
from flue.authoring.render import Delivery, Harness, Limits, Subagent, current, rendering
from flue.authoring.tools import tool_from
from flue.errors import FlueError, option
from flue.schemas.schema import Schema, checked_schema, schema_for

if TYPE_CHECKING:
    from flue.interfaces.model import Model

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])


def use_harness(
    harness: str | Sequence[str],
    *,
    cwd: str | os.PathLike[str] | None = None,
    model: str | None = None,
    env: Mapping[str, str] | None = None,
) -> None:
    """Let an ACP harness, given as a preset's name or a command list, do the work in place of a model."""
    spec = current("use_harness")
    spec.claim("use_harness")
    if spec.model:
        raise ValueError("use_harness() stands in place of use_model(); call only one")
    command = harness if isinstance(harness, str) else tuple(map(os.fspath, harness))
    spec.harness = Harness(command, os.fspath(cwd) if cwd else None, model, dict(env or {}))


def use_tool(function: F) -> F:
    """Offer a function to the model. Its schema comes from the annotations, its description from the docstring."""
    spec = current("use_tool")
    if not callable(function):
        raise TypeError(f"use_tool() takes a function, not a {type(function).__name__}")
    tool = tool_from(function, sys._getframe(1))
    spec.claim("tool", tool.spec.name)
    spec.tools[tool.spec.name] = tool
    return function


def use_instruction(text: str) -> None:
    """Add to the instructions that the agent returns."""
    spec = current("use_instruction")
    if not isinstance(text, str):
        raise TypeError(f"use_instruction() takes text, not a {type(text).__name__}")
    spec.instructions.append(text)


@overload
def use_initial_data(type: type[T]) -> T: ...
@overload
def use_initial_data(type: Any = None) -> Any: ...
def use_initial_data(type: Any = None) -> Any:
    """The data that the conversation was created with, converted to `type`."""
    return typed_data(current("use_initial_data").inputs.data, type)


def typed_data(data: Any, type: Any) -> Any:
    data = json_copy(data)
    if type is None or type is Any:
        return data
    schema = schema_for(type)
    # A type whose every field has a default needs no data.
    for value in (None, {}) if data is None else (data,):
        try:
            return schema.from_data(value)
        except ValueError as error:
            problem = f"the creation data does not fit {getattr(type, '__name__', type)}: {error}"
    raise FlueError("invalid_request", f"{problem}. Pass data that fits with {option('data')}")


def use_persistent_state(name: str, default: T) -> tuple[T, Callable[[T | Callable[[T], T]], None]]:
    """A value kept with the conversation, and its setter, which takes a value or a function of the old one.

    The value is stored as JSON, and comes back with the type of `default`.
    """
    spec = current("use_persistent_state")
    spec.claim("state", name)
    state = spec.inputs.state
    earlier = spec.inputs.earlier_state
    schema = _state_schema(default)

    def typed(value: Any) -> Any:
        if value is None or schema is None:
            return value
        try:
            return schema.convert(value)
        except ValueError as error:
            raise ValueError(f"the state {name!r} does not fit {type(default).__name__}: {error}") from None

    def set_value(update: T | Callable[[T], T]) -> None:
        _refuse_in_render(f"the setter of state {name!r}")
        if callable(update):
            state.write(name, lambda old: update(typed(old)), default)
        else:
            typed(json_copy(update))  # a value that no later render could read would end the conversation
            state.write(name, update, default)

    stored = state.read(name, default) if earlier is None else json_copy(earlier.get(name, default))
    return typed(stored), set_value


def _state_schema(default: object) -> Schema | None:
    """None if the value is to come back as plain JSON: it is JSON already, or flue cannot rebuild its type."""
    if default is None or type(default) in (str, int, float, bool, list, dict):
        return None
    try:
        return checked_schema(type(default))
    except TypeError:  # as for a defaultdict
        return None


def use_status(text: str, *, volatile: bool = False) -> None:
    """Tell the model facts that change during a run, at the end of the history, so that the provider's cache holds.

    Args:
        volatile: Leave the text out of recordings, as for the date, so that they still replay.
    """
    spec = current("use_status")
    if not isinstance(text, str):
        raise TypeError(f"use_status() takes text, not a {type(text).__name__}")
    if text.strip():
        spec.status.setdefault("volatile" if volatile else "recorded", []).append(fix_surrogates(text))


def use_tool_call(hook: F) -> F:
    """Wrap every tool call, those of subagents and nested runs too, in `hook(call, proceed)`."""
    current("use_tool_call").tool_hooks.append(_checked_hook("use_tool_call", hook, "call"))
    return hook


def use_model_call(hook: F) -> F:
    """Wrap every model call, those of subagents and nested runs too, in `hook(request, proceed)`."""
    current("use_model_call").model_hooks.append(_checked_hook("use_model_call", hook, "request"))
    return hook


def _checked_hook(name: str, hook: F, subject: str) -> F:
    try:
        inspect.signature(hook).bind(None, None)
    except TypeError:
        raise TypeError(f"{name}() takes a function with the parameters ({subject}, proceed)") from None
    return hook


def use_data_writer(name: str) -> Callable[[Any], None]:
    """A function whose JSON values go to the event stream and the envelope's `data`, never to the model."""
    spec = current("use_data_writer")
    spec.claim("data writer", name)

    def write(value: Any) -> None:
        _refuse_in_render(f"the data writer {name!r}")
        spec.inputs.state.write_data(name, value)

    return write


def use_delivery() -> Delivery:
    """The message being answered."""
    return current("use_delivery").inputs.delivery


def use_result(type: Any) -> None:
    """The run must end in a value of this type, which the model hands over through the tool `finish`."""
    spec = current("use_result")
    spec.claim("use_result")
    spec.result = checked_schema(type)


def use_limits(max_turns: int | None = None, max_cost: float | None = None, timeout: float | None = None) -> None:
    """Bound the run's model calls (500 by default), its cost in USD and its seconds (3600). Flags override these."""
    spec = current("use_limits")
    spec.claim("use_limits")
    spec.limits = Limits(max_turns, max_cost, timeout)


def use_agent_start(callback: F) -> F:
    """Call `callback` before the run's first model call. It may take a `RunContext`."""
    current("use_agent_start").on_start.append(callback)
    return callback


def use_agent_finish(callback: F) -> F:
    """Call `callback` when the model is done. It may take a `RunContext`. Text that it returns sends the model back."""
    current("use_agent_finish").on_finish.append(callback)
    return callback


def use_subagent(
    function: AgentFunction,
    *,
    name: str | None = None,
    description: str | None = None,
    model: "str | Model | None" = None,
) -> AgentFunction:
    """Offer a delegate, with a history of its own, through the tool `task`. Its docstring describes it."""
    spec = current("use_subagent")
    if isinstance(function, Agent) and function.is_workflow:
        raise TypeError("a workflow cannot be a subagent; call it with flue.run() in a tool")
    agent = Agent(function, name or (function.name if isinstance(function, Agent) else None))
    spec.claim("subagent", agent.name)
    spec.subagents[agent.name] = Subagent(agent, description or inspect.cleandoc(agent.__doc__ or ""), model)
    return function


def _refuse_in_render(what: str) -> None:
    if rendering.get():
        raise RuntimeError(f"{what} was called inside a render; call it from a tool or a callback")
