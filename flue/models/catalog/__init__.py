"""Known models, with their windows and prices: a file per provider, a line per model.

scripts/update_catalog.py extracts the files from genai-prices; data/NOTICE has the credit.
"""

import functools
import os
import re
from typing import Any

import msgspec

from flue._util.text import to_json
from flue.models.catalog.prices import Rate

FOLDER = os.path.join(os.path.dirname(__file__), "data")
_MAKERS = ("anthropic", "openai", "google", "deepseek", "mistral", "xai")
PROVIDERS = (*_MAKERS, "groq", "together", "azure", "openrouter", "bedrock", "vertex")

_RESOLD = {"azure": ("openai", "anthropic", "deepseek", "xai")}
"""The makers whose models a provider sells at the makers' own prices."""


class Entry(msgspec.Struct, frozen=True, omit_defaults=True):
    id: str
    name: str | None = None
    window: int | None = None
    rates: tuple[Rate, ...] = ()
    thinking: bool = False
    image: bool = False
    listed: bool = True
    aliases: tuple[str, ...] = ()
    """Every id that is known to mean this model, in lower case."""
    rule: Any = None
    """A pattern for other ids of this model, such as dated ones, in the form `[test, operand]`."""


def find(provider: str, id: str) -> Entry | None:
    """The entry for a model id. For speed, only the lines that may match are parsed."""
    if provider not in PROVIDERS:
        return None
    id = id.lower().removeprefix("models/")
    for source in (provider, *_RESOLD.get(provider, ())):
        quoted = to_json(id)
        lines = _lines(source)
        for entry in (_parse(line) for line in lines if quoted in line):
            if id in entry.aliases:
                return entry
        for entry in (_parse(line) for line in lines if b'"rule":' in line):
            if _matches(entry.rule, id):
                return entry
    return None


def listed(provider: str) -> list[Entry]:
    """The provider's current chat models."""
    return [entry for entry in map(_parse, _lines(provider)) if entry.listed] if provider in PROVIDERS else []


@functools.cache
def _lines(provider: str) -> list[bytes]:
    with open(os.path.join(FOLDER, f"{provider}.jsonl"), "rb") as file:
        return file.readlines()


def _parse(line: bytes) -> Entry:
    return msgspec.json.decode(line, type=Entry)


def _matches(rule: Any, id: str) -> bool:
    test, operand = rule
    if test in ("or", "and"):
        return (any if test == "or" else all)(_matches(inner, id) for inner in operand)
    if test == "regex":
        return re.search(operand, id) is not None
    found = {"equals": id == operand, "starts_with": id.startswith(operand), "ends_with": id.endswith(operand)}
    return bool(found.get(test, operand in id))
