"""What a model call costs."""

import time
from collections.abc import Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from flue.errors import FlueError
from flue.messages import Tokens
from flue.project.config import CONFIG_FILE, ModelConfig


class Rate(Struct, frozen=True, omit_defaults=True):
    """USD per million tokens. All of a call's tokens are charged at the model's last rate that applies."""

    input: float
    output: float
    cached: float | None = None
    cache_write: float | None = None
    above: int = 0
    """The rate applies to calls with more input tokens than this."""
    since: str = ""
    """The rate applies from this day on, in UTC."""
    hours: tuple[str, str] | None = None
    """The rate applies daily from the first of these times to the second, in UTC."""

    def times(self, factor: float) -> "Rate":
        prices = {name: getattr(self, name) for name in ("input", "output", "cached", "cache_write")}
        return replace(self, **{name: price and price * factor for name, price in prices.items()})

    def applies(self, input: int, day: str, clock: str) -> bool:
        start, end = self.hours or ("00:00", "24:00")
        in_hours = start <= clock < end if start < end else not end <= clock < start
        return in_hours and day >= self.since and (input > self.above or not self.above)


def rate_now(rates: Sequence[Rate], input: int = 0) -> Rate:
    day, clock = time.strftime("%Y-%m-%d %H:%M", time.gmtime(time.time())).split()
    return next((rate for rate in reversed(rates) if rate.applies(input, day, clock)), rates[0])


def cost_of(tokens: Tokens, rates: Sequence[Rate]) -> float:
    rate = rate_now(rates, tokens.input)
    return (
        max(tokens.input - tokens.cached - tokens.cache_written, 0) * rate.input
        + tokens.cached * (rate.input if rate.cached is None else rate.cached)
        + tokens.cache_written * (rate.input if rate.cache_write is None else rate.cache_write)
        + tokens.output * rate.output
    ) / 1e6


def rates_for(name: str, known: Sequence[Rate], settings: ModelConfig) -> Sequence[Rate]:
    """With both input and output prices, the config replaces the catalog's rates. With fewer, it amends them."""
    prices = {
        "input": settings.input_price,
        "output": settings.output_price,
        "cached": settings.cached_price,
        "cache_write": settings.cache_write_price,
    }
    given: dict[str, Any] = {field: price for field, price in prices.items() if price is not None}
    if "input" in given and "output" in given:
        return [Rate(**given)]
    if given and not known:
        problem = f'[models."{name}"] has only some prices; set both input_price and output_price in {CONFIG_FILE}'
        raise FlueError("config_invalid", problem)
    return [replace(rate, **given) for rate in known]
