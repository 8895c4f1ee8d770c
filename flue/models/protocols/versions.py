"""A model's generation, read from its id: what it accepts depends on that."""

import re

Version = tuple[int, int]

NEWEST: Version = (99, 0)


def version(id: str, family: str) -> Version | None:
    """(4, 6) for `claude-opus-4-6`; NEWEST for an alias such as `gemini-flash-latest`; None for another family."""
    _, found, rest = id.lower().partition(family)
    if not found:
        return None
    numbers = re.match(r"[a-z-]*(\d)(?:[.-](\d{1,2})(?![\da-z]))?", rest)
    return (int(numbers[1]), int(numbers[2] or 0)) if numbers else NEWEST


def claude_binds_reasoning(claude: Version) -> bool:
    return claude >= (5, 1)
