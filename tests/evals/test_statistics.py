import math
import random
from statistics import fmean

import pytest

from flue.evals.statistics import compare, interval

WIN = ([1], [0])
LOSS = ([0], [1])
TIE = ([1], [1])


def runs(generator, chance, repeats):
    return [float(generator.random() < chance) for _ in range(repeats)]


@pytest.mark.parametrize(
    ("passes", "cases", "expected"), [(0, 10, (0, 0.321)), (10, 10, (0.679, 1)), (50, 100, (0.404, 0.596))]
)
def test_pass_and_fail_give_the_agresti_coull_interval(passes, cases, expected):
    assert interval([1.0] * passes + [0.0] * (cases - passes)) == pytest.approx(expected, abs=0.001)


def test_one_case_proves_little():
    low, high = interval([1.0])
    assert low < 0.2 and high == 1


@pytest.mark.parametrize("cases", [3, 10, 100])
@pytest.mark.parametrize(("alpha", "beta"), [(0.1, 0.1), (0.95, 0.05), (0.1, 0.9), (8, 2)])
def test_the_interval_holds_the_true_score_although_repeats_agree(cases, alpha, beta):
    generator = random.Random(1)
    hits = 0
    for _ in range(400):
        low, high = interval([fmean(runs(generator, generator.betavariate(alpha, beta), 5)) for _ in range(cases)])
        hits += low <= alpha / (alpha + beta) <= high
    assert hits / 400 >= 0.93


@pytest.mark.parametrize(("cases", "repeats"), [(4, 1), (12, 1), (20, 5), (60, 1), (200, 1), (120, 3)])
def test_equal_variants_are_called_different_at_most_once_in_twenty_times(cases, repeats):
    generator = random.Random(2)
    alarms = 0
    for _ in range(600):
        # Each variant has its own strong and weak cases, on which its repeats tend to agree.
        scores = [runs(generator, generator.betavariate(0.6, 0.4), repeats) for _ in range(2 * cases)]
        alarms += compare(list(zip(scores[:cases], scores[cases:], strict=True))).verdict != "unclear"
    assert alarms / 600 <= 0.05 + math.sqrt(0.05 * 0.95 / 600)


def test_a_baseline_with_fewer_repeats_raises_no_more_false_alarms():
    generator = random.Random(3)
    evals = [[(runs(generator, 0.95, 10), runs(generator, 0.95, 1)) for _ in range(20)] for _ in range(300)]
    assert fmean(compare(pairs).verdict != "unclear" for pairs in evals) <= 0.05


def test_pairing_finds_a_small_difference_among_cases_that_vary_widely():
    assert compare([([step / 20], [step / 20 + 0.02]) for step in range(19)]).verdict == "worse"


@pytest.mark.parametrize(("wins", "losses"), [(6, 0), (9, 1), (25, 15), (60, 40)])
def test_pass_and_fail_give_mcnemars_p_value(wins, losses):
    exact = 2 * sum(math.comb(wins + losses, count) for count in range(losses + 1)) / 2 ** (wins + losses)
    comparison = compare([WIN] * wins + [LOSS] * losses + [TIE] * 30)
    assert comparison.p_value == pytest.approx(exact, abs=0.001)


def test_comparisons_that_are_made_together_need_more_evidence():
    assert [compare([WIN] * 6, together).verdict for together in (1, 2)] == ["better", "unclear"]
