"""The hooks: how an agent function says what it needs."""

import inspect
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar, overload

from flue._util.text import json_copy
from flue.authoring.agent import Agent, AgentFunction
from flue.authoring.render import (
    Delivery,
    Harness,
    Limits,
    Subagent,
    current,
    rendering,
)
from flue.authoring.tools import tool_from
from flue.errors import FlueError
from flue.schemas.schema import checked_schema, schema_for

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
    render = current("use_harness")
    render.claim("use_harness")
    if render.model:
        raise ValueError("use_harness() stands in place of use_model(); call only one")
    command = harness if isinstance(harness, str) else tuple(map(os.fspath, harness))
    render.harness = Harness(command, os.fspath(cwd) if cwd else None, model, dict(env or {}))


def use_tool(function: F) -> F:
    """Offer a function to the model. Its schema comes from the annotations, its description from the docstring."""
    render = current("use_tool")
    if not callable(function):
        raise TypeError(f"use_tool() takes a function, not a {type(function).__name__}")
    tool = tool_from(function, sys._getframe(1))
    render.claim("tool", tool.spec.name)
    render.tools[tool.spec.name] = tool
    return function


def use_instruction(text: str) -> None:
    """Add to the instructions that the agent returns."""
    render = current("use_instruction")
    if not isinstance(text, str):
        raise TypeError(f"use_instruction() takes text, not a {type(text).__name__}")
    render.instructions.append(text)


@overload
def use_initial_data(type: type[T]) -> T: ...
@overload
def use_initial_data(type: Any = None) -> Any: ...
def use_initial_data(type: Any = None) -> Any:
    """The data that the conversation was created with, converted to `type`."""
    data = json_copy(current("use_initial_data").inputs.data)
    if type is None:
        return data
    shape = schema_for(type)
    # A type whose every field has a default needs no data.
    for value in (None, {}) if data is None else (data,):
        try:
            return shape.convert(value)
        except ValueError as error:
            problem = f"the creation data does not fit {getattr(type, '__name__', type)}: {error}"
    raise FlueError("invalid_request", f"{problem}. Pass data that fits with --data")


def use_persistent_state(name: str, default: T) -> tuple[T, Callable[[T | Callable[[T], T]], None]]:
    """A JSON value kept with the conversation, and its setter, which takes a value or a function of the old one."""
    render = current("use_persistent_state")
    render.claim("state", name)
    state = render.inputs.state

    def set_value(update: T | Callable[[T], T]) -> None:
        _refuse_in_render(f"the setter of state {name!r}")
        state.write(name, update, default)

    return state.read(name, default), set_value


def use_data_writer(name: str) -> Callable[[Any], None]:
    """A function whose JSON values go to the event stream and the envelope's `data`, never to the model."""
    render = current("use_data_writer")
    render.claim("data writer", name)

    def write(value: Any) -> None:
        _refuse_in_render(f"the data writer {name!r}")
        render.inputs.state.write_data(name, value)

    return write


def use_delivery() -> Delivery:
    """The message being answered."""
    return current("use_delivery").inputs.delivery


def use_result(type: Any) -> None:
    """The run must end in a value of this type, which the model hands over through the tool `finish`."""
    render = current("use_result")
    render.claim("use_result")
    render.result = checked_schema(type)


def use_limits(max_turns: int | None = None, max_cost: float | None = None, timeout: float | None = None) -> None:
    """Bound the run's model calls (500 by default), its cost in USD and its seconds (3600). Flags override these."""
    render = current("use_limits")
    render.claim("use_limits")
    render.limits = Limits(max_turns, max_cost, timeout)


def use_agent_start(callback: F) -> F:
    """Call `callback` before the run's first model call."""
    current("use_agent_start").on_start.append(callback)
    return callback


def use_agent_finish(callback: F) -> F:
    """Call `callback` when the model is done. If it returns text, the model goes back to work with that."""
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
    render = current("use_subagent")
    agent = Agent(function, name or (function.name if isinstance(function, Agent) else None))
    render.claim("subagent", agent.name)
    render.subagents[agent.name] = Subagent(agent, description or inspect.cleandoc(agent.__doc__ or ""), model)
    return function


def _refuse_in_render(what: str) -> None:
    if rendering.get():
        raise RuntimeError(f"{what} was called inside a render; call it from a tool or a callback")
