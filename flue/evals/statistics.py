"""How sure a score is, and whether a difference is beyond the noise.

Repeats of one case are not independent, so they are averaged, and only cases count as evidence.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from statistics import NormalDist, fmean
from typing import Literal

from msgspec import Struct

FALSE_ALARM_RATE = 0.05

_Z = NormalDist().inv_cdf(1 - FALSE_ALARM_RATE / 2)
_DIGITS = 10  # so that nine passes in ten are exactly 0.9
_MOST_FOR_EXACT_TEST = 50
_STEPS = 120  # into which the exact test divides the largest difference

Verdict = Literal["better", "worse", "unclear"]


class Comparison(Struct, frozen=True, rename="camel"):
    difference: float
    """The mean difference in score, on the cases that both sides have."""
    cases: int
    wins: int
    losses: int
    p_value: float
    verdict: Verdict


def mean(scores: Sequence[float]) -> float:
    return round(fmean(scores), _DIGITS)


def interval(scores: Sequence[float]) -> tuple[float, float]:
    """The 95% confidence interval of the mean of the cases' scores, each from 0 to 1.

    For pass and fail it is the Agresti-Coull interval. That adds about two passes and two fails to the sample, so the
    interval keeps a width at 0%, at 100% and with few cases. Fractional scores narrow it through their own variance.
    """
    added = _Z**2 / 2
    count = len(scores) + 2 * added
    centre = (math.fsum(scores) + added) / count
    variance = (math.fsum(score**2 for score in scores) + added) / count - centre**2
    margin = _Z * math.sqrt(variance / count)
    return round(max(centre - margin, 0.0), _DIGITS), round(min(centre + margin, 1.0), _DIGITS)


def compare(pairs: Sequence[tuple[Sequence[float], Sequence[float]]], comparisons: int = 1) -> Comparison:
    """Compare two variants. A pair is one case, with the scores of its repeats in the first and in the second variant.

    `comparisons` says how many are made together. They share the false alarm rate (Bonferroni's correction).
    """
    # The test needs as many repeats on one side as on the other. A mean of five runs is often a little below a single
    # run that passed, and that would look like a steady loss. So the surplus repeats are left out.
    differences = [mean([one - other for one, other in zip(ours, theirs, strict=False)]) for ours, theirs in pairs]
    difference = mean(differences)
    p_value = _sign_flip_test([value for value in differences if value])
    verdict: Verdict = "unclear"
    if p_value <= FALSE_ALARM_RATE / comparisons:
        verdict = "better" if difference > 0 else "worse"
    wins = sum(value > 0 for value in differences)
    losses = sum(value < 0 for value in differences)
    return Comparison(difference, len(pairs), wins, losses, round(p_value, _DIGITS), verdict)


def _sign_flip_test(differences: Sequence[float]) -> float:
    """The chance of a sum this far from zero, if each difference were as likely to have the other sign.

    For pass and fail this is McNemar's test.
    """
    if not differences:
        return 1.0
    if len(differences) > _MOST_FOR_EXACT_TEST:
        # The smallest difference is the continuity correction.
        distance = max(abs(math.fsum(differences)) - min(map(abs, differences)), 0)
        return 2 * NormalDist().cdf(-distance / math.hypot(*differences))

    largest = max(map(abs, differences))
    steps = [round(value / largest * _STEPS) for value in differences]
    chance_of_sum = {0: 1.0}
    for step in steps:
        following: dict[int, float] = defaultdict(float)
        for total, chance in chance_of_sum.items():
            following[total + step] += chance / 2
            following[total - step] += chance / 2
        chance_of_sum = following
    observed = abs(sum(steps))
    return math.fsum(chance for total, chance in chance_of_sum.items() if abs(total) >= observed)
