"""The values of an eval's report. Their JSON is what `--json` prints, and what `--baseline` reads."""

from typing import Any, Literal, Self

from msgspec import Struct

from flue.envelope import Problem
from flue.errors import ErrorType
from flue.evals.cases import CaseRow
from flue.evals.statistics import Comparison, mean

Status = Literal["scored", "failed", "scorer_error", "cut_short"]
Scores = dict[str, list[float]]
"""The scores of a variant's repeats of each case, by the case's fingerprint."""

_NOT_THE_AGENTS_FAULT: tuple[ErrorType, ...] = (
    "provider_error",
    "credentials_missing",
    "model_not_found",
    "store_unavailable",
    "mcp_unavailable",
    "sandbox_unavailable",
    "harness_unavailable",
    "conversation_busy",
    "submission_interrupted",
    "invalid_request",
    "replay_mismatch",
    "internal_error",
)


def failed_outside_agent(status: Status, error: Problem | None) -> bool:
    """Such a run says nothing about how good the agent is."""
    return status == "failed" and error is not None and error.type in _NOT_THE_AGENTS_FAULT


class RunResult(Struct, frozen=True, kw_only=True, rename="camel"):
    variant: int
    """An index into the report's variants."""
    repeat: int
    id: str | None
    """The run's conversation."""
    model: str | None
    status: Status
    score: float | None
    """None if the eval's budget ended the run, which says nothing about the variant."""
    scores: dict[str, float] = {}
    reply: str | None
    error: Problem | None = None
    cost: float | None
    judge_cost: float | None
    seconds: float


class CaseResult(Struct, frozen=True, kw_only=True):
    line: int
    id: str | None
    fingerprint: str
    message: str
    expected: Any
    meta: Any
    scores: list[float | None]
    """For each variant, the mean of its repeats."""
    runs: list[RunResult]

    @classmethod
    def of(cls, row: CaseRow, runs: list[RunResult], variants: int) -> Self:
        repeats: list[list[float]] = [[] for _ in range(variants)]
        for run in runs:
            if run.score is not None:
                repeats[run.variant].append(run.score)
        case = row.case
        return cls(
            line=case.line,
            id=case.id,
            fingerprint=row.fingerprint,
            message=case.message,
            expected=case.expected,
            meta=case.meta,
            scores=[mean(scores) if scores else None for scores in repeats],
            runs=runs,
        )

    def runs_of(self, variant: int) -> list[RunResult]:
        return [run for run in self.runs if run.variant == variant]


class VariantResult(Struct, kw_only=True, rename="camel"):
    agent: str
    model: str | None
    """The model that was asked for, or else the one that answered most runs."""
    score: float
    interval: tuple[float, float]
    cases: int
    runs: int
    """How many runs count in the score, failed ones included."""
    failures: int
    scorer_errors: int
    cut_short: int
    scorers: dict[str, float]
    """The mean score from each scorer."""
    cost: float | None
    judge_cost: float | None
    seconds: float
    """The mean time of a run."""
    versus_first: Comparison | None = None
    versus_baseline: Comparison | None = None

    @property
    def name(self) -> str:
        return " · ".join(filter(None, [self.agent, self.model]))


class Summary(Struct, frozen=True):
    variants: list[VariantResult]
    problems: list[str]
    """Why the eval fails. It passes if there is none."""
    min_score: float | None
    repeat: int
