"""What the runtime needs from a model."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING

from msgspec import Struct

from flue.authoring.render import Thinking
from flue.messages import Message, ToolSpec

if TYPE_CHECKING:
    from flue.models.draft import Draft


class Request(Struct, frozen=True):
    instructions: str
    tools: Sequence[ToolSpec]
    messages: Sequence[Message]
    thinking: Thinking | None = None
    temperature: float | None = None
    max_tokens: int | None = None
    cache_key: str = ""
    """The same for every request of one conversation."""
    binding: str = ""
    """A digest of the instructions and tools, to which some vendors bind their reasoning."""


class Model(ABC):
    """Subclass this to bring a model of your own."""

    name: str = "custom/model"
    context_window: int | None = None
    priced: bool = False
    """Whether every answer's `tokens` carry a cost."""

    @abstractmethod
    async def answer(self, request: Request, draft: "Draft") -> None:
        """Stream one turn into `draft`, or raise `ProviderError`."""
