"""From an eval's runs to each variant's figures, and to whether the eval passes."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from flue.evals.baseline import Baseline, Identity
from flue.evals.evaluation import Evaluation, Variant
from flue.evals.results import CaseResult, Scores, Status, Summary, VariantResult, failed_outside_agent
from flue.evals.statistics import Comparison, compare, interval, mean
from flue.evals.wording import counted, percent, points


def summarize(evaluation: Evaluation, min_score: float | None, baseline: Baseline | None) -> Summary:
    totals = [_Totals(index) for index in range(len(evaluation.variants))]
    for case in evaluation.results():
        for total in totals:
            total.add(case)
    variants = [total.result(variant) for total, variant in zip(totals, evaluation.variants, strict=True)]

    for variant, total in zip(variants[1:], totals[1:], strict=True):
        variant.versus_first = _compare(total.scores, totals[0].scores, len(variants) - 1)
    identities = [Identity(variant.agent, variant.model) for variant in variants]
    faults = baseline.faults_for(identities) if baseline else []
    if baseline and not faults:
        counterparts = baseline.scores_for(identities)
        comparisons = sum(map(bool, counterparts))
        for variant, total, counterpart in zip(variants, totals, counterparts, strict=True):
            variant.versus_baseline = _compare(total.scores, counterpart or {}, comparisons)

    problems = [
        f"{variant.name} {problem}"
        for variant, total in zip(variants, totals, strict=True)
        for problem in _problems(variant, total.outside_failures, min_score)
    ]
    problems += faults
    if baseline and not faults and not any(variant.versus_baseline for variant in variants):
        problems.append("no variant could be compared with the baseline; save a new one with --json")
    return Summary(variants, problems, min_score, evaluation.repeat)


def gaps_in_baseline(variants: Iterable[VariantResult]) -> Iterator[str]:
    """What the baseline does not cover, and where a drop would therefore go unseen."""
    for variant in variants:
        comparison = variant.versus_baseline
        if comparison is None:
            yield f"{variant.name} is not compared with the baseline, which has no runs of it on these cases"
        elif comparison.cases < variant.cases:
            share = f"{comparison.cases:,} of {counted(variant.cases, 'case')}"
            yield f"{variant.name} is compared with the baseline on {share}; the others are new or edited"


class _Totals:
    def __init__(self, variant: int) -> None:
        self.scores: Scores = {}
        self.outside_failures: Counter[str] = Counter()
        """How many runs failed for a reason outside the agent, by the error's type."""
        self._variant = variant
        self._statuses: Counter[Status] = Counter()
        self._models: Counter[str] = Counter()
        self._scorer_sums: dict[str, float] = defaultdict(float)
        self._cost: float | None = 0.0
        self._judge_cost: float | None = 0.0
        self._seconds = 0.0

    def add(self, case: CaseResult) -> None:
        runs = case.runs_of(self._variant)
        counting = [run for run in runs if run.score is not None]
        if scores := [run.score for run in runs if run.score is not None]:
            self.scores[case.fingerprint] = scores
        for run in runs:
            self._statuses[run.status] += 1
            if run.error and failed_outside_agent(run.status, run.error):
                self.outside_failures[run.error.type] += 1
            self._models.update([run.model] if run.model else [])
            self._cost = _plus(self._cost, run.cost)
            self._judge_cost = _plus(self._judge_cost, run.judge_cost)
        for run in counting:
            self._seconds += run.seconds
            for name, value in run.scores.items():
                self._scorer_sums[name] += value / len(counting)

    def result(self, variant: Variant) -> VariantResult:
        scores = [mean(repeats) for repeats in self.scores.values()]
        runs = self._statuses.total() - self._statuses["cut_short"]
        return VariantResult(
            agent=variant.agent.name,
            model=variant.model or max(sorted(self._models), key=self._models.__getitem__, default=None),
            score=mean(scores or [0.0]),
            interval=interval(scores),
            cases=len(scores),
            runs=runs,
            failures=self._statuses["failed"],
            scorer_errors=self._statuses["scorer_error"],
            cut_short=self._statuses["cut_short"],
            scorers={name: round(total / len(scores), 10) for name, total in self._scorer_sums.items()},
            cost=self._cost,
            judge_cost=self._judge_cost,
            seconds=round(self._seconds / max(runs, 1), 3),
        )


def _plus(total: float | None, cost: float | None) -> float | None:
    return None if total is None or cost is None else round(total + cost, 10)


def _compare(ours: Scores, theirs: Scores, comparisons: int) -> Comparison | None:
    pairs = [(scores, theirs[case]) for case, scores in ours.items() if case in theirs]
    return compare(pairs, comparisons) if pairs else None


def _problems(variant: VariantResult, outside_failures: Counter[str], min_score: float | None) -> Iterator[str]:
    if variant.cut_short:
        yield f"was cut short by the budget, with {counted(variant.cut_short, 'run')} left; raise --max-cost"
    elif variant.failures == variant.runs:
        yield "completed no run"
    elif 2 * outside_failures.total() > variant.runs:
        share = f"{outside_failures.total():,} of {counted(variant.runs, 'run')}"
        reasons = ", ".join(sorted(outside_failures))
        yield f"was not measured: {share} failed for reasons outside the agent ({reasons}); fix that, and run it again"
    if variant.scorer_errors:
        yield f"has {counted(variant.scorer_errors, 'run')} that could not be scored"
    if min_score is not None and variant.score < min_score:
        yield f"scored {percent(variant.score)}, below the minimum of {percent(min_score)}"
    if (comparison := variant.versus_baseline) and comparison.verdict == "worse":
        paired = counted(comparison.cases, "paired case")
        yield f"is clearly worse than in the baseline: {points(comparison.difference)} on {paired}"
