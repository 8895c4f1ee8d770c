"""What the runtime needs from a model."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, Literal, Self

from msgspec import Struct, structs

from flue.interfaces.draft import Draft
from flue.messages import AssistantMessage, Message, Stop, Tokens, ToolCall, ToolSpec

Thinking = Literal["off", "low", "medium", "high", "max"]


class Request(Struct, frozen=True):
    instructions: str
    tools: Sequence[ToolSpec]
    messages: Sequence[Message]
    thinking: Thinking | None = None
    temperature: float | None = None
    max_tokens: int | None = None
    cache_key: str = ""
    """The same for all requests that begin with the same instructions and tools."""
    binding: str = ""
    """A digest of the instructions and tools, to which some vendors bind their reasoning."""
    tool_choice: str | None = None
    """`auto`, `required`, `none` or a tool's name. A provider that cannot force a call asks as for `auto`."""
    status: str = ""
    """The text of `use_status`, as it now stands. `messages` holds it too."""
    provider_tools: Sequence[Mapping[str, Any]] = ()
    """Tools that the provider runs itself, in the vendor's format."""
    extra: Mapping[str, Any] = {}
    """Fields that are merged into the request's body."""
    headers: Mapping[str, str] = {}

    def replace(self, **changes: Any) -> Self:
        """A copy with these fields changed."""
        return structs.replace(self, **changes)


class Response(Struct, frozen=True):
    """One turn of a model, as a `use_model_call` hook gets it from `proceed`."""

    message: AssistantMessage
    stop: Stop = "end"
    tokens: Tokens = Tokens()
    seconds: float = 0.0

    @property
    def text(self) -> str:
        return self.message.text

    @property
    def calls(self) -> list[ToolCall]:
        return self.message.calls


class Model(ABC):
    """Subclass this to bring a model of your own."""

    name: str = "custom/model"
    context_window: int | None = None
    priced: bool = False
    """Whether every answer's `tokens` carry a cost."""

    async def prepare(self) -> None:  # noqa: B027  (most models have nothing to prepare)
        """Called before a run stores anything. Check the credentials here, and raise `FlueError` if they are bad."""

    @abstractmethod
    async def answer(self, request: Request, draft: Draft) -> None:
        """Stream one turn into `draft`, or raise `ProviderError`."""


class WrapperModel(Model):
    """A model that passes everything on to another. A subclass overrides what it changes."""

    def __init__(self, wrapped: Model) -> None:
        self.wrapped = wrapped
        self.name = wrapped.name
        self.context_window = wrapped.context_window
        self.priced = wrapped.priced

    async def prepare(self) -> None:
        await self.wrapped.prepare()

    async def answer(self, request: Request, draft: Draft) -> None:
        await self.wrapped.answer(request, draft)
