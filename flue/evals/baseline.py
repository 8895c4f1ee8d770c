"""An earlier eval's report, to compare with."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct

from flue._util.text import from_json
from flue.errors import FlueError
from flue.evals.cases import CaseRow
from flue.evals.results import Scores, VariantResult
from flue.evals.spool import Spool
from flue.inputs import decode_text, read_bytes

_REPORT_BYTES = 2**29
_ADVICE = "Save one with `flue eval --json`"


class _Variant(Struct, frozen=True):
    agent: str
    model: str | None


class _Run(Struct, frozen=True):
    variant: int
    score: Annotated[float, Meta(ge=0, le=1)] | None


class _Case(Struct, frozen=True):
    fingerprint: str
    runs: list[_Run]

    def scores_of(self, variant: int) -> list[float]:
        return [run.score for run in self.runs if run.variant == variant and run.score is not None]


class Baseline(Struct, frozen=True):
    """The fields of a report that a comparison needs."""

    variants: list[_Variant]
    cases: list[_Case]

    def scores_for(self, variants: Sequence[VariantResult]) -> list[Scores | None]:
        """For each variant, the scores of its counterpart, or None if it has none."""
        named = [_Variant(variant.agent, variant.model) for variant in variants]
        if len(self.variants) == 1 and self.variants[0] not in named:  # its model has been replaced, or its name
            return [self._scores(0)] * len(variants)
        return [self._scores(self.variants.index(name)) if name in self.variants else None for name in named]

    def _scores(self, variant: int) -> Scores:
        return {case.fingerprint: scores for case in self.cases if (scores := case.scores_of(variant))}


def read_baseline(path: Path) -> Baseline:
    text = decode_text(read_bytes(path, "usage_error", _REPORT_BYTES), str(path), "usage_error")
    try:
        return from_json(text, Baseline)
    except ValueError as error:
        reason = error if text.strip() else "it is empty"
        raise FlueError("usage_error", f"the baseline {path} is not an eval's report: {reason}. {_ADVICE}") from None


def require_shared_case(baseline: Baseline, cases: Spool[CaseRow]) -> None:
    known = {case.fingerprint for case in baseline.cases}
    if not any(row.fingerprint in known for row in cases):
        message = f"the baseline has none of these cases, so nothing can be compared. {_ADVICE} on the same input"
        raise FlueError("usage_error", message)
