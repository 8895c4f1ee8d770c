"""What `use_model` asks for."""

from collections.abc import Mapping
from typing import Any, get_args

from msgspec import Struct

from flue._util.text import to_json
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
    retries: int | None = None
    """None leaves the number to the runtime."""
    tool_choice: str | None = None
    provider_tools: tuple[Mapping[str, Any], ...] = ()
    extra: Mapping[str, Any] = {}
    headers: Mapping[str, str] = {}

    def __post_init__(self) -> None:
        for model in (self.model or "", *self.fallbacks):
            if not isinstance(model, str) and not hasattr(model, "answer"):
                raise TypeError(f'a model is "provider/model" or a flue.Model, not a {type(model).__name__}')
        if self.thinking is not None and self.thinking not in _THINKING:
            raise ValueError(f"thinking must be one of {', '.join(_THINKING)}, not {self.thinking!r}")
        _check_count("max_tokens", self.max_tokens, least=1)
        _check_count("context_window", self.context_window, least=1)
        _check_count("retries", self.retries, least=0)
        if self.tool_choice is not None and not (isinstance(self.tool_choice, str) and self.tool_choice):
            raise ValueError(
                f'tool_choice must be "auto", "required", "none" or a tool\'s name, not {self.tool_choice!r}'
            )
        for tool in self.provider_tools:
            _check_json_object("each of provider_tools", tool)
        _check_json_object("extra", self.extra)
        _check_json_object("headers", self.headers)
        for name, value in self.headers.items():
            if not isinstance(value, str):
                raise TypeError(f"the header {name!r} must be text, not a {type(value).__name__}")

    def request(self) -> Request:
        """An empty request with these settings, which the runtime fills in."""
        return Request(
            instructions="",
            tools=(),
            messages=(),
            thinking=self.thinking,
            temperature=self.temperature,
            max_tokens=self.max_tokens,
            tool_choice=self.tool_choice,
            provider_tools=self.provider_tools,
            extra=self.extra,
            headers=self.headers,
        )


def _check_count(name: str, value: object, least: int) -> None:
    if value is not None and not (isinstance(value, int) and value >= least):
        bound = "above 0" if least else "of 0 or more"
        raise ValueError(f"{name} must be a whole number {bound}, not {value!r}")


def _check_json_object(name: str, value: object) -> None:
    if value == {}:  # the usual case, which comes up several times in each turn
        return
    if not isinstance(value, Mapping) or not all(isinstance(key, str) for key in value):
        raise TypeError(f"{name} must be a dict with text keys, not a {type(value).__name__}")
    try:
        to_json(value)
    except TypeError as error:
        raise TypeError(f"{name} must hold only JSON values, but {error}") from None
