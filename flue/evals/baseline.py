"""An earlier eval's report, to compare with."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct

from flue._util.text import from_json
from flue.errors import FlueError
from flue.evals.cases import CaseRow
from flue.evals.results import VariantResult
from flue.evals.spool import Spool
from flue.inputs import decode_text, read_bytes

_REPORT_BYTES = 2**29
_ADVICE = "Save one with `flue eval --json`"


class _Variant(Struct, frozen=True):
    agent: str
    model: str | None


class _Case(Struct, frozen=True):
    fingerprint: str
    scores: list[Annotated[float, Meta(ge=0, le=1)] | None]


class Baseline(Struct, frozen=True):
    """The fields of a report that a comparison needs."""

    variants: list[_Variant]
    cases: list[_Case]

    def scores_for(self, variants: Sequence[VariantResult]) -> list[dict[str, float] | None]:
        """For each variant, the scores of its counterpart by the cases' fingerprints, or None if it has none."""
        named = [_Variant(variant.agent, variant.model) for variant in variants]
        if len(self.variants) == 1 and self.variants[0] not in named:  # its model has been replaced, or its name
            return [self._scores(0)] * len(variants)
        return [self._scores(self.variants.index(name)) if name in self.variants else None for name in named]

    def _scores(self, variant: int) -> dict[str, float]:
        return {case.fingerprint: score for case in self.cases if (score := case.scores[variant]) is not None}


def read_baseline(path: Path) -> Baseline:
    text = decode_text(read_bytes(path, "usage_error", _REPORT_BYTES), str(path), "usage_error")
    try:
        baseline = from_json(text, Baseline)
        if any(len(case.scores) != len(baseline.variants) for case in baseline.cases):
            raise ValueError("a case does not have one score for each variant")
    except ValueError as error:
        reason = error if text.strip() else "it is empty"
        raise FlueError("usage_error", f"the baseline {path} is not an eval's report: {reason}. {_ADVICE}") from None
    return baseline


def require_shared_case(baseline: Baseline, cases: Spool[CaseRow]) -> None:
    known = {case.fingerprint for case in baseline.cases}
    if not any(row.fingerprint in known for row in cases):
        message = f"the baseline has none of these cases, so nothing can be compared. {_ADVICE} on the same input"
        raise FlueError("usage_error", message)
