"""How the servers that speak Chat Completions differ."""

from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from flue.models.protocols.legal import PORTABLE_ID

_EFFORTS = {"off": "none", "low": "low", "medium": "medium", "high": "high", "max": "high"}
_EFFORT_FIELD = {level: {"reasoning_effort": effort} for level, effort in _EFFORTS.items()}


class Dialect(Struct, frozen=True):
    thinking: dict[str, dict[str, Any]] | None = None
    """The request's fields for each level, where they are not `reasoning_effort`."""
    max_tokens: str = "max_tokens"
    call_id: str = r".{1,40}"
    asks_for_usage: bool = True
    reports_cost: bool = False
    cache_key: bool = False
    cache_marks: bool = False
    """Whether Claude, behind this server, caches only up to a marked part."""
    reasoning_on_every_turn: bool = False
    alternates: bool = False
    """Whether a user's message must follow one of the assistant's."""

    def thinking_fields(self, level: str) -> dict[str, Any]:
        return (self.thinking or _EFFORT_FIELD)[level]


def _switch(on: dict[str, Any], off: dict[str, Any]) -> dict[str, dict[str, Any]]:
    return {level: off if level == "off" else on for level in _EFFORTS}


_TEMPLATE_SWITCH = _switch(
    {"chat_template_kwargs": {"enable_thinking": True}}, {"chat_template_kwargs": {"enable_thinking": False}}
)
_MISTRAL: dict[str, Any] = {"call_id": r"[A-Za-z0-9]{9}", "alternates": True}

_BY_PROVIDER = {
    "openai": Dialect(max_tokens="max_completion_tokens", cache_key=True),
    "azure": Dialect(max_tokens="max_completion_tokens"),
    "groq": Dialect(max_tokens="max_completion_tokens"),
    "openrouter": Dialect(
        {level: {"reasoning": {"effort": effort}} for level, effort in (_EFFORTS | {"max": "xhigh"}).items()},
        reports_cost=True,
        cache_marks=True,
    ),
    "deepseek": Dialect(
        _switch({"thinking": {"type": "enabled"}}, {"thinking": {"type": "disabled"}}), reasoning_on_every_turn=True
    ),
    "mistral": Dialect(_switch(_EFFORT_FIELD["high"], _EFFORT_FIELD["off"]), asks_for_usage=False, **_MISTRAL),
    "together": Dialect(_switch({"reasoning": {"enabled": True}}, {"reasoning": {"enabled": False}})),
    "vllm": Dialect(_TEMPLATE_SWITCH),
    "llamacpp": Dialect(_TEMPLATE_SWITCH),
}

# A model's own demands hold wherever it is served. Each is found by a piece of its id.
_BY_FAMILY: dict[str, dict[str, Any]] = {
    "stral": _MISTRAL,
    "xtral": _MISTRAL,
    "gemma": {"alternates": True},
    "claude": {"call_id": PORTABLE_ID},
    "gemini": {"call_id": r".+"},  # its signatures name their calls
}


def dialect_of(provider: str, id: str) -> Dialect:
    demands = next((demands for piece, demands in _BY_FAMILY.items() if piece in id.lower()), {})
    return replace(_BY_PROVIDER.get(provider, Dialect()), **demands)
