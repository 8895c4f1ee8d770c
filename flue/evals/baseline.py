"""An earlier eval's report, to compare with."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta, Struct

from flue._util.text import canonical_json, digest, from_json
from flue.envelope import Problem
from flue.errors import FlueError
from flue.evals.cases import CaseRow
from flue.evals.results import Scores, Status, failed_outside_agent
from flue.evals.spool import Spool
from flue.inputs import decode_text, read_bytes
from flue.runtime.run import DRY_RUN

_REPORT_BYTES = 2**29
_ADVICE = "Save one with `flue eval --json`"


class Identity(Struct, frozen=True):
    """What a variant is found by in a baseline."""

    agent: str
    model: str | None


class _Run(Struct, frozen=True):
    variant: int
    score: Annotated[float, Meta(ge=0, le=1)] | None
    status: Status = "scored"
    error: Problem | None = None

    @property
    def is_measured(self) -> bool:
        """A zero that is not the agent's doing would make any later eval look better."""
        return self.status not in ("scorer_error", "cut_short") and not failed_outside_agent(self.status, self.error)


class _Case(Struct):
    fingerprint: str
    runs: list[_Run]
    message: str = ""
    expected: Any = None

    def scores_of(self, variant: int) -> list[float]:
        return [run.score for run in self.runs if run.variant == variant and run.is_measured and run.score is not None]


class Baseline(Struct, frozen=True):
    """The fields of a report that a comparison needs."""

    variants: list[Identity]
    cases: list[_Case]

    def scores_for(self, variants: Sequence[Identity]) -> list[Scores | None]:
        """For each variant, the scores of its counterpart, or None if it has none."""
        return [None if index is None else self._scores(index) for index in self._counterparts(variants)]

    def faults_for(self, variants: Sequence[Identity]) -> list[str]:
        """Why a comparison with these variants could not show a drop."""
        pairs = zip(variants, self._counterparts(variants), strict=True)
        faults = [self._fault(index, variant) for variant, index in pairs if index is not None]
        if not faults:  # a model may not be known yet, so any of the baseline's variants could be a counterpart
            faults = [self._fault(index, variant) for variant in variants for index in range(len(self.variants))]
            if not all(faults):
                return []
        return list(dict.fromkeys(filter(None, faults)))

    def _counterparts(self, variants: Sequence[Identity]) -> list[int | None]:
        if len(self.variants) == 1 and self.variants[0] not in variants:  # its model has been replaced, or its name
            return [0] * len(variants)
        return [self.variants.index(variant) if variant in self.variants else None for variant in variants]

    def _fault(self, index: int, variant: Identity) -> str | None:
        theirs = self.variants[index]
        runs = [run for case in self.cases for run in case.runs if run.variant == index and run.status != "cut_short"]
        if not any(run.status == "scored" for run in runs):
            fault = "has no run that was completed and scored"
        elif 2 * sum(run.is_measured for run in runs) < len(runs):
            fault = "was not measured: most of its runs failed for reasons outside the agent"
        elif theirs.model == DRY_RUN and variant.model not in (DRY_RUN, None):
            fault = f"was a dry run on {DRY_RUN}, and this eval uses {variant.model}"
        else:
            return None
        return f"in the baseline, {theirs.agent} {fault}, so no drop could be seen. {_ADVICE} on a working model"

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


def pair_by_message(baseline: Baseline, cases: Spool[CaseRow]) -> None:
    """Pair the rows that have changed only in fields that the template does not use."""
    ours = {row.fingerprint for row in cases}
    theirs = {case.fingerprint for case in baseline.cases}
    unpaired: dict[str, list[_Case]] = defaultdict(list)
    for case in reversed(baseline.cases):
        if case.fingerprint not in ours:
            unpaired[digest([case.message, canonical_json(case.expected)])].append(case)
    for row in cases:
        alike = unpaired.get(digest([row.case.message, canonical_json(row.case.expected)]))
        if alike and row.fingerprint not in theirs:
            alike.pop().fingerprint = row.fingerprint
