"""`--junit`: a suite for each variant, with a test for each case."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from xml.etree.ElementTree import Element, SubElement, tostring
from xml.sax.saxutils import quoteattr

from flue._util.redaction import mask
from flue._util.text import fix_surrogates, one_line, printable, to_json
from flue.evals.results import CaseResult, Summary
from flue.evals.wording import percent

_NOT_IN_XML = re.compile("[\ufffe\uffff]")


def junit_report(summary: Summary, cases: Callable[[], Iterable[CaseResult]]) -> Iterator[str]:
    """`cases` is called twice for each variant, because a suite's counts come before its tests."""
    yield '<?xml version="1.0" encoding="utf-8"?>\n<testsuites name="flue eval">\n'
    has_failure = False
    for index, variant in enumerate(summary.variants):
        counts = Counter(_outcome(case, index, summary.min_score) for case in cases())
        has_failure |= counts["failure"] > 0
        yield (
            f'<testsuite name={quoteattr(_clean(variant.name))} tests="{counts.total()}" failures="{counts["failure"]}"'
            f' errors="{counts["error"]}" skipped="{counts["skipped"]}" time="{variant.seconds * variant.runs:.3f}">\n'
        )
        for case in cases():
            yield tostring(_test(case, index, summary), encoding="unicode") + "\n"
        yield "</testsuite>\n"
    if summary.problems and not has_failure:
        yield tostring(_gate(summary.problems), encoding="unicode") + "\n"
    yield "</testsuites>\n"


def _gate(problems: list[str]) -> Element:
    """A suite that fails, for an eval that fails though none of its cases does."""
    suite = Element("testsuite", name="gate", tests="1", failures="1", errors="0", skipped="0", time="0.000")
    test = SubElement(suite, "testcase", classname="gate", name="the eval passes", time="0.000")
    SubElement(test, "failure", message=_clean(problems[0])).text = _clean("\n".join(problems))
    return suite


def _outcome(case: CaseResult, variant: int, min_score: float | None) -> str | None:
    """The name of the element that says why the case did not pass."""
    score = case.scores[variant]
    if score is None:
        return "skipped"
    if any(run.status in ("failed", "scorer_error") for run in case.runs_of(variant)):
        return "error"
    return "failure" if score < (min_score or 1) else None


def _test(case: CaseResult, variant: int, summary: Summary) -> Element:
    runs = case.runs_of(variant)
    test = Element(
        "testcase",
        classname=_clean(summary.variants[variant].name),
        name=_clean(f"line {case.line}: {case.id or one_line(mask(case.message), 80)}"),
        time=f"{sum(run.seconds for run in runs):.3f}",
    )
    if outcome := _outcome(case, variant, summary.min_score):
        errors = [run.error.message for run in runs if run.error]
        message = f"scored {percent(case.scores[variant] or 0)}" if outcome == "failure" else errors[0]
        lines = [f"expected: {to_json(case.expected).decode()}"]
        lines += [f"run {run.repeat}: {run.error.message if run.error else run.reply}" for run in runs]
        SubElement(test, outcome, message=_clean(message)).text = _clean("\n".join(lines))
    return test


def _clean(text: str) -> str:
    return _NOT_IN_XML.sub("\ufffd", printable(mask(fix_surrogates(text))))
