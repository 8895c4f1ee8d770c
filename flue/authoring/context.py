"""What flue hands to the user's functions: a `ToolContext`, a `RunContext`, and the values of `Resource`s."""

from collections.abc import Callable
from typing import Any, Literal, Protocol, cast

from msgspec import Struct

from flue._util.concurrency import RunInThread, in_thread
from flue.authoring.functions import is_async
from flue.envelope import CallSummary, Usage
from flue.schemas.tidy import alternatives


class ToolContext(Protocol):
    """Annotate a parameter of a tool or workflow with this to receive it. The model does not see that parameter.

    `step` and `prompt` return their value in a sync function, and are awaited in an async one.
    """

    call_id: str

    @property
    def sandbox(self) -> Any:
        """The sandbox of `use_sandbox`."""

    def log(self, text: object) -> None:
        """Show a line on stderr and in the event stream. The model does not see it."""

    def step(self, name: str, function: Callable[[], Any]) -> Any:
        """Call `function` and store its JSON value, which a durable tool or a workflow gets back when it runs again."""

    def prompt(self, text: str, *, result: Any = None) -> Any:
        """Ask the agent's model, apart from the conversation, for text or for a value of the type `result`."""


class RunContext(Protocol):
    """What a start or finish callback receives, if it has a parameter."""

    reply: str
    """The agent's reply so far."""
    result: Any
    """Its typed result, or None."""
    calls: list[CallSummary]
    """Its tool calls since the message."""
    usage: Usage

    @property
    def sandbox(self) -> Any:
        """The sandbox of `use_sandbox`."""

    def log(self, text: object) -> None:
        """Show a line on stderr and in the event stream."""


class Resource(Struct, frozen=True):
    """Marks a parameter that flue fills, as in `Annotated[Client, Resource(open_client)]`.

    The value is opened at its first use, and closed however the run ends.

    Args:
        factory: A function, generator or context manager without parameters, sync or async.
        scope: `"process"` shares one value among the runs of a batch, worker or `Runner`.
    """

    factory: Callable[[], Any]
    scope: Literal["run", "process"] = "run"

    def __post_init__(self) -> None:
        if not callable(self.factory):
            raise TypeError(f"Resource() takes a function that makes the value, not a {type(self.factory).__name__}")
        if self.scope not in ("run", "process"):
            raise ValueError(f'the scope of a Resource is "run" or "process", not {self.scope!r}')


class ResourceOpener(Protocol):
    """The part of the runtime's `ToolContext` that only flue uses."""

    async def open_resources(self, wanted: "Injected") -> tuple[dict[str, Any], RunInThread]: ...


class Injected:
    """The parameters of one function that flue fills."""

    def __init__(self, function: Any) -> None:
        self.is_async = is_async(function)
        self.resources: dict[str, Resource] = {}
        self.types: dict[str, type | None] = {}
        """The annotated class of each resource."""
        self._contexts: list[str] = []

    def take(self, name: str, annotation: Any) -> bool:
        """Remember the parameter if it is a `ToolContext` or a `Resource`, and say whether it is."""
        parts = list(alternatives(annotation))
        if any(part is Resource for part in parts):  # else the model would be asked for the value
            raise TypeError(f"the parameter {name!r} names Resource without a factory; write Resource(factory)")
        if resource := next((part for part in parts if isinstance(part, Resource)), None):
            self.resources[name] = resource
            self.types[name] = next((part for part in parts if isinstance(part, type)), None)
        elif any(part is ToolContext for part in parts):
            self._contexts.append(name)
        return name in self.resources or name in self._contexts

    async def values(self, context: object) -> tuple[dict[str, Any], RunInThread]:
        """The values of these parameters, and the thread on which to call the function if it is sync."""
        contexts = dict.fromkeys(self._contexts, context)
        if not self.resources:
            return contexts, in_thread
        opened, thread = await cast(ResourceOpener, context).open_resources(self)
        return contexts | opened, thread
