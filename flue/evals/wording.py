"""An eval's figures in words, the same in every format."""

import math

from flue.evals.statistics import Comparison


def percent(score: float) -> str:
    """Only a perfect score is shown as 100%."""
    rounded = round(score * 100, 1)
    return f"{min(rounded, 99.9) if score < 1 else rounded:g}%"


def span(interval: tuple[float, float]) -> str:
    """Rounded outwards, so that it never looks surer than it is."""
    low, high = interval
    return f"{math.floor(low * 100)}% to {math.ceil(high * 100)}%"


def points(difference: float) -> str:
    rounded = round(difference * 100, 1)
    return f"{rounded:+g} points" if rounded else "0 points"


def verdict(comparison: Comparison) -> str:
    return "within noise" if comparison.verdict == "unclear" else comparison.verdict


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
