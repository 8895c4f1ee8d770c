"""`@agent`: a function that returns its instructions, and the name that its conversations are kept under."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, overload

from flue.authoring.functions import body_of, doc_of, name_of
from flue.schemas.schema import Schema

AgentFunction = Callable[[], str | None]


class Agent:
    """A named agent function. Calling an `Agent` calls that function, so one agent can build on another."""

    is_workflow = False

    def __init__(self, function: Callable[..., Any], name: str | None = None) -> None:
        if not callable(function):
            raise TypeError(f"an agent is a function that returns its instructions, not a {type(function).__name__}")
        functools.update_wrapper(self, function)
        self.function = function
        self.__doc__ = doc_of(function)
        self.__module__ = body_of(function).__module__
        self.name: str = name_of(function) if name is None else name
        if inspect.iscoroutinefunction(function) and not self.is_workflow:
            raise TypeError(f"agent {self.name!r} is an `async def`; make it a plain `def` (its tools may be async)")
        if not isinstance(self.name, str) or not self.name.strip() or not self.name.isprintable():
            raise ValueError(f"an agent's name must be printable text, not {self.name!r}")

    def __call__(self) -> str | None:
        instructions: str | None = self.function()
        return instructions

    def describe(self) -> str | None:
        """The body of a render: call the hooks, and give the instructions."""
        return self()

    def result_schema(self) -> Schema | None:
        """The type of the result, if it is known without a render."""
        return None


def as_agent(function: AgentFunction) -> Agent:
    return function if isinstance(function, Agent) else Agent(function)


@overload
def agent(function: AgentFunction, /, *, name: str | None = None) -> Agent: ...
@overload
def agent(*, name: str | None = None) -> Callable[[AgentFunction], Agent]: ...
def agent(
    function: AgentFunction | None = None, /, *, name: str | None = None
) -> Agent | Callable[[AgentFunction], Agent]:
    """Mark a function as an agent. Its name is `name`, else the function's."""
    if function is None:
        return lambda function: Agent(function, name)
    if not callable(function):
        raise TypeError(f"give the name by keyword: @agent(name={function!r})")
    return Agent(function, name)
