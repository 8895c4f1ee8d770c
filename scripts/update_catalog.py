"""Rewrite flue/models/catalog/data from the installed genai-prices.

pip install --upgrade genai-prices && python scripts/update_catalog.py
"""

import dataclasses
import datetime
import re
from collections.abc import Iterator
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

import msgspec
from genai_prices import types
from genai_prices.data import providers
from msgspec.structs import replace

from flue.models.catalog import FOLDER, PROVIDERS, Entry
from flue.models.catalog.prices import Rate

SOURCE_IDS = {"xai": "x-ai", "bedrock": "aws", "vertex": "google"}
# Aliases that the vendor has moved to a newer model, and genai-prices has not.
# The catalog of @earendil-works/pi-ai 1.12 gives mistral-large-latest the prices and the window of Large 4.
MOVED_ALIASES = {"mistral": {"mistral-large-latest": "mistral-large-4"}}
PRICE_FIELDS = ("input_mtok", "output_mtok", "cache_read_mtok", "cache_write_mtok")
NOT_CHAT = (
    r"embed|whisper|tts|transcri|moderation|realtime|audio|voice|-live|-ocr|orpheus|guard|image|banana|omni-"
    r"|davinci|babbage|curie|\bada\b|^ft:|instruct-0914|turbo-instruct"
)
# The entries whose ids can be called as they are.
VERTEX_IDS = r"claude-[a-z]|gemini-[2-9]|[\w-]+/"
MANTLE_IDS = r"claude-(haiku-4-5|opus-4-[78]|[a-z]+-[5-9])|^(openai|xai)\."
# genai-prices does not say what a model can do. These are the families known to think, and to see images.
THINKS = (
    r"claude-(3[.-]7|[a-z]+-[4-9])|gpt-([5-9](?!.*-chat)|oss)|(^|/)o\d|gemini-(2\.5|[3-9])|magistral|qwq|qwen3"
    r"|deepseek-(r1|reasoner|v4|flash)|mistral-large-4|grok-(3-mini|4(?!.*non-reasoning))|thinking"
)
SEES = (
    r"claude-([3-9]|[a-z]+-[4-9])|gpt-(4o|4\.[15]|[5-9])|(^|/)(o[13](?!-mini|-preview)|o4)|gemini-(1\.5|[2-9])"
    r"|pixtral|llama-4|grok-4|vision|-vl\b"
)


def entry_of(provider: types.Provider, model: types.ModelInfo) -> Entry:
    id = model.id.lower()
    rule = rule_of(model.match)
    exact = {id, *equals_in(rule)}
    is_exact = rule[0] == "equals" or (rule[0] == "or" and all(inner[0] == "equals" for inner in rule[1]))
    aliases = sorted(alias for alias in exact if provider.find_model(alias) is model)
    rates = tuple(rates_of(model))
    return Entry(
        id=model.id,
        name=model.name,
        window=window_of(provider, model),
        rates=rates,
        thinking=bool(re.search(THINKS, id)),
        image=bool(re.search(SEES, id)),
        listed=bool(rates) and id in aliases and not model.deprecated and not re.search(NOT_CHAT, id),
        aliases=tuple(aliases),
        rule=None if is_exact else rule,
    )


def rule_of(clause: Any) -> list[Any]:
    [field] = dataclasses.fields(clause)
    test = field.name.rstrip("_")
    operand = getattr(clause, field.name)
    if isinstance(operand, list):
        return [test, [rule_of(inner) for inner in operand]]
    return [test, operand if test == "regex" else operand.lower()]


def equals_in(rule: list[Any]) -> list[str]:
    test, operand = rule
    if test == "or":
        return [alias for inner in operand for alias in equals_in(inner)]
    return [operand] if test in ("equals", "starts_with") else []


def window_of(provider: types.Provider, model: types.ModelInfo) -> int | None:
    """The most input that the model takes."""
    window = model.context_window
    if provider.id == "aws" and window is None and (gpt := model.id.partition("openai.")[2]):
        original = source_of("openai").find_model(gpt)
        window = original and original.context_window
    if provider.id in ("openai", "aws") and window and window >= 400_000 and re.search(r"gpt-[5-9]", model.id):
        return window - 128_000  # these keep the room for their longest reply
    if window is None and re.fullmatch(r"gemini-(2\.5|3(\.1)?)-pro(-preview)?", model.id):
        return 1_048_576
    return window


def rates_of(model: types.ModelInfo) -> Iterator[Rate]:
    periods = model.prices if isinstance(model.prices, list) else [types.ConditionalPrice(prices=model.prices)]
    today = datetime.datetime.now(datetime.UTC).date()
    starts = [getattr(period.constraint, "start_date", None) for period in periods]
    current = max((index for index, start in enumerate(starts) if start and start <= today), default=0)
    for index, period in enumerate(periods[current:], current):
        prices = [getattr(period.prices, field) for field in PRICE_FIELDS]
        if model.id.endswith(":free"):
            prices[:2] = [price or 0 for price in prices[:2]]
        if None in prices[:2]:  # a missing price is unknown, not zero
            return
        when: dict[str, Any] = {"since": str(starts[index])} if index > current and starts[index] else {}
        if isinstance(hours := period.constraint, types.TimeOfDateConstraint):
            when = {"hours": (f"{hours.start_time:%H:%M}", f"{hours.end_time:%H:%M}")}
        for above in sorted({0, *(tier.start for price in prices for tier in getattr(price, "tiers", ()))}):
            yield Rate(*(price_above(price, above) for price in prices), above=above, **when)


def price_above(price: Any, tokens: int) -> float | None:
    if isinstance(price, types.TieredPrices):
        price = next((tier.price for tier in reversed(price.tiers) if tier.start <= tokens), price.base)
    return None if price is None else float(price)


def with_bedrock_id(entry: Entry) -> Entry:
    """genai-prices knows bedrock-runtime's ids. bedrock-mantle's have no date and no version."""
    if entry.id.startswith("global."):
        return replace(entry, listed=False)
    id = re.sub(r"^regional\.|(-\d{8})?(-v?\d)?:\d$", "", entry.id)
    listed = bool(entry.rates and re.search(MANTLE_IDS, id))
    return replace(entry, id=id, listed=listed, aliases=tuple(sorted({*entry.aliases, id})))


def with_alias_moved(entry: Entry, alias: str, id: str) -> Entry:
    aliases = {*entry.aliases, alias} if entry.id == id else set(entry.aliases) - {alias}
    return replace(entry, aliases=tuple(sorted(aliases)))


def source_of(name: str) -> types.Provider:
    return next(provider for provider in providers if provider.id == SOURCE_IDS.get(name, name))


def main() -> None:
    for name in PROVIDERS:
        provider = source_of(name)
        # Google's list also covers what only Vertex AI serves.
        models = [model for model in provider.models if name != "google" or re.match("gemini|gemma", model.id)]
        entries = [entry_of(provider, model) for model in models]
        if name == "bedrock":
            entries = [with_bedrock_id(entry) for entry in entries]
        if name == "vertex":
            entries = [entry if re.match(VERTEX_IDS, entry.id) else replace(entry, listed=False) for entry in entries]
        for alias, id in MOVED_ALIASES.get(name, {}).items():
            entries = [with_alias_moved(entry, alias, id) for entry in entries]
        Path(FOLDER, f"{name}.jsonl").write_bytes(msgspec.json.Encoder().encode_lines(entries))
    source = distribution("genai-prices")
    Path(FOLDER, "NOTICE").write_text(
        f"The tables in this folder were extracted by scripts/update_catalog.py from genai-prices {source.version}\n"
        f"(https://github.com/pydantic/genai-prices), under this licence:\n\n{source.read_text('licenses/LICENSE')}"
    )


if __name__ == "__main__":
    main()
