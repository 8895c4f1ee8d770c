"""What to change in a profile when a server refuses an optional field or form of the request."""

import re
from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from flue.models.failures import ProviderError

# Words that refuse a field. An error about a field's value, such as too high a temperature, is shown to the user.
_REFUSED = (
    r"unsupported|support|unknown|unrecogni[sz]ed|unexpected|not (allowed|permitted|accepted|enabled|available)"
    r"|extra (inputs|fields)|extra_forbidden|additional propert|deprecated|invalid (field|parameter|argument)"
)
_EMPTY = r"empty|blank|at least 1|null|nil|none|string|str\b|required|missing"
_EMPTY_CONTENT = rf"\bcontent\b.{{0,80}}\b({_EMPTY})|\b({_EMPTY})\b.{{0,40}}\bcontent\b"


class Adaptation(Struct, frozen=True):
    patterns: tuple[str, ...]
    """All of these must be found in the server's complaint."""
    changes: dict[str, Any]
    """New values for fields of the profile."""
    loses: str = ""
    """The setting of the user's that is no longer sent, if there is one."""


# They are tried in this order, so those that drop none of the user's settings come first.
_ADAPTATIONS = (
    Adaptation(("stream_?options|include_usage",), {"asks_for_usage": False}),
    Adaptation(("prompt_cache_key",), {"cache_key": False}),
    Adaptation(("prompt_cache_breakpoint",), {"cache_breakpoints": False}),
    Adaptation(("cache_control",), {"cache_marks": "explicit"}),
    Adaptation(("cache_control",), {"cache_marks": None}),
    Adaptation((r"\bmax_tokens", f"max_completion_tokens|{_REFUSED}"), {"max_tokens_field": "max_completion_tokens"}),
    Adaptation(("max_completion_tokens", _REFUSED), {"max_tokens_field": "max_tokens"}),
    Adaptation((r"\binclude\b|encrypted.content", f"{_REFUSED}|invalid value"), {"encrypted_reasoning": False}),
    Adaptation((r"reasoning.summar|\bsummary\b",), {"reasoning_summaries": False}),
    Adaptation((r"\binstructions\b", _REFUSED), {"instructions_as_message": True}),
    Adaptation(("server.?side.?tool.?invocations|context circulation",), {"reports_provider_calls": False}),
    Adaptation((r"pattern|regex|regular expression|\bformat\b|propertynames",), {"plain_schemas": True}),
    Adaptation((r"must alternate|alternating|consecutive|role 'user' after role",), {"alternates": True}),
    # Some servers that refuse null refuse "" too.
    Adaptation((_EMPTY_CONTENT,), {"empty_content": "(calling tools)"}),
    Adaptation((r"tool.?choice|tool.?config|function.?calling|forc\w+ (tool|function)",), {"forced_calls": "never"}),
    Adaptation((r"thinking\.type\.enabled|budget_tokens", "adaptive"), {"thinking_budget": False}),
    Adaptation(("adaptive thinking is not supported",), {"thinking_budget": True}),
    Adaptation(("temperature", _REFUSED), {"temperature": "never"}, loses="temperature"),
    Adaptation(("think|reasoning|effort|chat_template_kwargs", _REFUSED), {"efforts": ()}, loses="thinking"),
)


def adaptations_for(failure: ProviderError) -> Iterator[Adaptation]:
    """The changes that might answer this failure, from the most harmless on."""
    for adaptation in _ADAPTATIONS:
        # "content must be a string" passes for a complaint about images, but may be about an empty turn.
        if failure.kind == "images" and "empty_content" not in adaptation.changes:
            continue
        if all(re.search(pattern, failure.complaint) for pattern in adaptation.patterns):
            yield adaptation
    # flue chooses the limit of an Anthropic request itself, and a server that allows less says how much.
    if limit := re.search(r"max_tokens\b.*?(?:>|at most|less than or equal to|<=) `?(\d{3,7})\b", failure.complaint):
        yield Adaptation((), {"default_max_tokens": int(limit[1])})
