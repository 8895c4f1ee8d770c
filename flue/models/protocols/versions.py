"""A model's generation, read from its id: what it accepts depends on that."""

import re

Version = tuple[int, int]

NEWEST: Version = (99, 0)
O_SERIES: Version = (4, 99)
"""The first of OpenAI's models to reason, which came between GPT-4 and GPT-5."""


def version(id: str, family: str) -> Version | None:
    """(4, 6) for `claude-opus-4-6`; NEWEST for an alias such as `gemini-flash-latest`; None for another family."""
    _, found, rest = id.lower().partition(family)
    if not found:
        return None
    numbers = re.match(r"[a-z-]*(\d)(?:[.-](\d{1,2})(?![\da-z]))?", rest)
    return (int(numbers[1]), int(numbers[2] or 0)) if numbers else NEWEST


def gpt_version(id: str) -> Version | None:
    """None for gpt-oss, which others serve by their own rules."""
    if re.match(r"(openai/)?o\d", id):
        return O_SERIES
    return None if "gpt-oss" in id else version(id, "gpt-")


def gpt_reasons(id: str) -> bool:
    return (gpt := gpt_version(id)) is not None and gpt >= O_SERIES and "-chat" not in id


def always_thinks(id: str) -> bool:
    """Such a model refuses a request that switches its thinking off."""
    if claude := version(id, "claude"):
        return claude >= (5, 5) or "fable" in id or "mythos" in id
    if gemini := version(id, "gemini"):
        return gemini >= (3, 0) or (gemini == (2, 5) and "-pro" in id)
    if re.search(r"astra|codex|gpt-oss|6\.[12]-sol", id):
        return True
    return gpt_reasons(id) and (gpt_version(id) in (O_SERIES, (5, 0)) or "-pro" in id)


def claude_binds_reasoning(claude: Version) -> bool:
    return claude >= (5, 1)


def claude_takes_temperature(claude: Version) -> bool:
    """While it is not thinking, that is."""
    return claude < (4, 7)
