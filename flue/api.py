"""`flue.run`, `flue.arun` and `flue.stream`: one run on a `Runner` of its own."""

from typing import Any, TypeVar, Unpack, overload

from flue._util.event_loop import borrowed_loop
from flue.authoring.agent import AgentFunction
from flue.authoring.workflow import Workflow
from flue.envelope import Result
from flue.runner.keywords import Keywords
from flue.runner.runner import Runner, refuse_running_loop, scope_to_join, stream_of
from flue.runner.stream import RunStream

T = TypeVar("T")


@overload
def run(
    agent: AgentFunction, message: str | None = None, *, result: type[T], **keywords: Unpack[Keywords]
) -> Result[T]: ...
@overload
def run(agent: Workflow[T], message: str | None = None, **keywords: Unpack[Keywords]) -> Result[T]: ...
@overload
def run(
    agent: AgentFunction, message: str | None = None, *, result: Any = None, **keywords: Unpack[Keywords]
) -> Result[Any]: ...
def run(
    agent: AgentFunction, message: str | None = None, *, result: Any = None, **keywords: Unpack[Keywords]
) -> Result[Any]:
    """Send one message to an agent or a workflow. Raises `FlueError` unless the run completes.

    Inside a tool, callback, hook or workflow, it joins the run that is under way.
    """
    refuse_running_loop()
    if scope_to_join():
        with Runner() as runner:
            return runner.run(agent, message, result=result, **keywords)
    with borrowed_loop() as loop:
        return loop.run(arun(agent, message, result=result, **keywords))


@overload
async def arun(
    agent: AgentFunction, message: str | None = None, *, result: type[T], **keywords: Unpack[Keywords]
) -> Result[T]: ...
@overload
async def arun(agent: Workflow[T], message: str | None = None, **keywords: Unpack[Keywords]) -> Result[T]: ...
@overload
async def arun(
    agent: AgentFunction, message: str | None = None, *, result: Any = None, **keywords: Unpack[Keywords]
) -> Result[Any]: ...
async def arun(
    agent: AgentFunction, message: str | None = None, *, result: Any = None, **keywords: Unpack[Keywords]
) -> Result[Any]:
    """`run`, for async code. Cancelling it settles the run as aborted."""
    async with Runner() as runner:
        return await runner.arun(agent, message, result=result, **keywords)


@overload
def stream(
    agent: AgentFunction, message: str | None = None, *, result: type[T], **keywords: Unpack[Keywords]
) -> RunStream[T]: ...
@overload
def stream(agent: Workflow[T], message: str | None = None, **keywords: Unpack[Keywords]) -> RunStream[T]: ...
@overload
def stream(
    agent: AgentFunction, message: str | None = None, *, result: Any = None, **keywords: Unpack[Keywords]
) -> RunStream[Any]: ...
def stream(
    agent: AgentFunction, message: str | None = None, *, result: Any = None, **keywords: Unpack[Keywords]
) -> RunStream[Any]:
    """`arun`, with the run's events as an async iterator: `async with flue.stream(agent, message) as run`."""
    return stream_of(arun, agent, message, result, keywords)
