"""`@agent`: a function that returns its instructions, and the name that its conversations are kept under."""

import functools
import inspect
from collections.abc import Callable
from typing import overload

from flue.authoring.functions import body_of, doc_of, name_of

AgentFunction = Callable[[], str | None]


class Agent:
    """Calling it calls the function, so one agent can build on another."""

    def __init__(self, function: AgentFunction, name: str | None = None) -> None:
        if not callable(function):
            raise TypeError(f"an agent is a function that returns its instructions, not a {type(function).__name__}")
        functools.update_wrapper(self, function)
        self.function = function
        self.__doc__, self.__module__ = doc_of(function), body_of(function).__module__
        self.name: str = name_of(function) if name is None else name
        if inspect.iscoroutinefunction(function):
            raise TypeError(f"agent {self.name!r} is an `async def`; make it a plain `def` (its tools may be async)")
        if not isinstance(self.name, str) or not self.name.strip() or not self.name.isprintable():
            raise ValueError(f"an agent's name must be printable text, not {self.name!r}")

    def __call__(self) -> str | None:
        return self.function()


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
