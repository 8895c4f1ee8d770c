"""Where each variant lies in the chart of score against cost."""

import math
from collections.abc import Sequence

from msgspec import Struct

from flue.evals.results import VariantResult

_MOST_STEPS = 5
_MARK_WIDTH = 0.022
_MARK_HEIGHT = 0.07


class Chart(Struct, frozen=True):
    """Positions are fractions of the horizontal axis."""

    title: str
    axis: str
    ticks: list[tuple[float, str]]
    positions: list[float]
    """One for each variant."""


def chart_of(variants: Sequence[VariantResult]) -> Chart:
    """Where a price is unknown or all runs are free, as with a local model, time takes the place of cost."""
    costs = [1000 * variant.cost / max(variant.runs, 1) for variant in variants if variant.cost is not None]
    if len(costs) == len(variants) and any(costs):
        ticks, positions = _scale(costs, "${}")
        return Chart("Score against cost", "Cost of 1,000 runs", ticks, _apart(positions, variants))
    ticks, positions = _scale([variant.seconds for variant in variants], "{} s")
    reason = "a price is unknown" if len(costs) < len(variants) else "the runs cost nothing"
    return Chart("Score against time", f"Time of a run, since {reason}", ticks, _apart(positions, variants))


def _scale(values: list[float], tick_format: str) -> tuple[list[tuple[float, str]], list[float]]:
    """Round ticks from zero to past the largest value, and the position of each value."""
    reach = 1.1 * max(*values, 0.001)
    magnitude = 10.0 ** math.floor(math.log10(reach / _MOST_STEPS))
    step = next(factor * magnitude for factor in (1, 2, 5, 10, 20) if factor * magnitude * _MOST_STEPS >= reach)
    steps = math.ceil(reach / step)
    ticks = [(number / steps, tick_format.format(f"{number * step:,g}")) for number in range(steps + 1)]
    return ticks, [value / (steps * step) for value in values]


def _apart(positions: list[float], variants: Sequence[VariantResult]) -> list[float]:
    """Move a mark to the right, just far enough that it does not hide another."""
    placed: dict[int, float] = {}
    for index in sorted(range(len(variants)), key=positions.__getitem__):
        score = variants[index].score
        level_with = [x for other, x in placed.items() if abs(variants[other].score - score) < _MARK_HEIGHT]
        placed[index] = max([positions[index], *(x + _MARK_WIDTH for x in level_with)])
    return [placed[index] for index in range(len(variants))]
