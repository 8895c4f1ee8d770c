"""What `use_model` asks for."""

from typing import get_args

from msgspec import Struct

from flue.interfaces.model import Model, Request, Thinking

_THINKING = get_args(Thinking)


class ModelChoice(Struct, frozen=True):
    model: str | Model | None = None
    thinking: Thinking | None = None
    temperature: float | None = None
    max_tokens: int | None = None
    context_window: int | None = None
    fallbacks: tuple[str | Model, ...] = ()
    compaction: bool = True

    def __post_init__(self) -> None:
        for model in (self.model or "", *self.fallbacks):
            if not isinstance(model, str) and not hasattr(model, "answer"):
                raise TypeError(f'a model is "provider/model" or a flue.Model, not a {type(model).__name__}')
        if self.thinking is not None and self.thinking not in _THINKING:
            raise ValueError(f"thinking must be one of {', '.join(_THINKING)}, not {self.thinking!r}")
        for name, tokens in (("max_tokens", self.max_tokens), ("context_window", self.context_window)):
            if tokens is not None and not (isinstance(tokens, int) and tokens > 0):
                raise ValueError(f"{name} must be a whole number above 0, not {tokens!r}")

    def request(self) -> Request:
        """An empty request with these settings, which the runtime fills in."""
        return Request("", (), (), self.thinking, self.temperature, self.max_tokens)
