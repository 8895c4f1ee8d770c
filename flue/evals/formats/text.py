"""What an eval prints on stdout: a table of the variants, or JSON."""

from collections.abc import Iterable, Iterator, Sequence

from flue.display.activity import format_seconds
from flue.display.json_lines import json_line
from flue.display.summaries import format_known_cost
from flue.display.table import table
from flue.evals.results import CaseResult, Summary, VariantResult
from flue.evals.statistics import Comparison
from flue.evals.wording import percent, points, span, verdict


def variant_table(variants: Sequence[VariantResult]) -> str:
    columns: dict[str, list[object]] = {
        "AGENT": [variant.agent for variant in variants],
        "MODEL": [variant.model for variant in variants],
        "SCORE": [percent(variant.score) for variant in variants],
        "95% INTERVAL": [span(variant.interval) for variant in variants],
        "RUNS": [variant.runs for variant in variants],
        "FAILED": [variant.failures for variant in variants],
        "COST": [format_known_cost(variant.cost) for variant in variants],
    }
    if any(variant.judge_cost != 0 for variant in variants):
        columns["JUDGES"] = [format_known_cost(variant.judge_cost) for variant in variants]
    columns["TIME/RUN"] = [format_seconds(variant.seconds) for variant in variants]
    if len(variants) > 1:
        columns["VS FIRST"] = [_difference(variant.versus_first) for variant in variants]
    if any(variant.versus_baseline for variant in variants):
        columns["VS BASELINE"] = [_difference(variant.versus_baseline) for variant in variants]
    return table(list(columns), zip(*columns.values(), strict=True))


def json_report(summary: Summary, cases: Iterable[CaseResult]) -> Iterator[str]:
    """One line of JSON."""
    head = {"passed": not summary.problems, "problems": summary.problems, "variants": summary.variants}
    yield json_line(head).removesuffix("}\n") + ',"cases":['
    separator = ""
    for case in cases:
        yield separator + json_line(case).removesuffix("\n")
        separator = ","
    yield "]}\n"


def _difference(comparison: Comparison | None) -> str | None:
    return f"{points(comparison.difference)}, {verdict(comparison)}" if comparison else None
