"""Where each variant lies in the chart of score against cost."""

import math
from collections.abc import Sequence

from msgspec import Struct

from flue.evals.results import VariantResult

_MOST_STEPS = 5


class Chart(Struct, frozen=True):
    """Positions are fractions of the axis."""

    axis: str
    ticks: list[tuple[float, str]]
    positions: list[float]
    """One for each variant."""


def chart_of(variants: Sequence[VariantResult]) -> Chart:
    """Where a price is unknown or all runs are free, as with a local model, time takes the place of cost."""
    costs = [1000 * variant.cost / max(variant.runs, 1) for variant in variants if variant.cost is not None]
    if len(costs) == len(variants) and any(costs):
        return _chart("Cost of 1,000 runs", costs, "${}")
    reason = "a price is unknown" if len(costs) < len(variants) else "the runs cost nothing"
    return _chart(f"Time of a run, since {reason}", [variant.seconds for variant in variants], "{} s")


def _chart(axis: str, values: list[float], tick_format: str) -> Chart:
    reach = 1.1 * max(*values, 0.001)
    magnitude = 10.0 ** math.floor(math.log10(reach / _MOST_STEPS))
    step = next(factor * magnitude for factor in (1, 2, 5, 10, 20) if factor * magnitude * _MOST_STEPS >= reach)
    steps = math.ceil(reach / step)
    ticks = [(number / steps, tick_format.format(f"{number * step:,g}")) for number in range(steps + 1)]
    return Chart(axis, ticks, [value / (steps * step) for value in values])
