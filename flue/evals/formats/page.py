"""`--html`: one page that loads nothing and runs nothing."""

import heapq
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Literal

from flue._util.redaction import mask
from flue._util.text import cap, to_json
from flue.display.page import template_environment
from flue.evals import wording
from flue.evals.formats.chart import chart_of
from flue.evals.results import CaseResult, RunResult, Summary

MOST_CASES = 500
_TEXT_BYTES = 3000

Kind = Literal["differs", "missed", "passed"]
_ORDER: tuple[Kind, ...] = ("differs", "missed", "passed")


def html_report(summary: Summary, cases: Iterable[CaseResult], source: str) -> Iterator[str]:
    """`source` names the input. A long eval's page keeps the cases that say most."""
    counts: Counter[Kind] = Counter()

    def rank(case: CaseResult) -> int:
        kind = _kind(case)
        counts[kind] += 1
        return _ORDER.index(kind)

    shown = heapq.nsmallest(MOST_CASES, cases, key=rank)
    environment = template_environment(Path(__file__).parent)
    environment.filters |= {
        "case_kind": _kind,
        "counted": wording.counted,
        "distinct": _distinct,
        "letter": _letter,
        "percent": wording.percent,
        "points": wording.points,
        "span": wording.span,
        "text": _text,
        "verdict": wording.verdict,
    }
    template = environment.get_template("report.html")
    return template.generate(
        summary=summary, chart=chart_of(summary.variants), cases=shown, counts=counts, source=source
    )


def _kind(case: CaseResult) -> Kind:
    if len(set(case.scores)) > 1:
        return "differs"
    return "passed" if case.scores[0] == 1 else "missed"


def _distinct(runs: list[RunResult]) -> list[list[RunResult]]:
    """The repeats of a case, with those that ended alike in one group."""
    groups: dict[bytes, list[RunResult]] = {}
    for run in runs:
        groups.setdefault(to_json([run.reply, run.error, run.scores]), []).append(run)
    return list(groups.values())


def _letter(index: int) -> str:
    return chr(ord("A") + index) if index < 26 else str(index + 1)


def _text(value: Any) -> str:
    # Mask first, since a secret that has been cut in two would not be found.
    return cap(mask(value if isinstance(value, str) else to_json(value).decode()), _TEXT_BYTES)
