"""What `flue list` and `flue stats` print: a row for each conversation, and sums by agent, model, day and batch key."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import msgspec

from flue.display.activity import format_cost, format_seconds
from flue.display.table import table
from flue.store.catalog import UNSETTLED, Spending, Summary

_SETTLED = ("completed", "failed", "aborted")
_TITLE_WIDTH = 40


def conversations_table(conversations: Sequence[Summary]) -> str:
    # For many rows, msgspec writes the times several times faster than `isoformat`.
    times = msgspec.to_builtins([conversation.updated_at for conversation in conversations])
    rows = map(_conversation_row, conversations, times)
    return table(["ID", "AGENT", "OUTCOME", "RUNS", "COST", "USED (UTC)", "TITLE"], rows)


def _conversation_row(summary: Summary, iso_time: str) -> tuple[str, ...]:
    minute = iso_time[: len("2027-01-31T09:00")].replace("T", " ")
    title = summary.title if len(summary.title) <= _TITLE_WIDTH else summary.title[: _TITLE_WIDTH - 1] + "…"
    cost = format_known_cost(summary.cost)
    return summary.id, summary.agent, summary.outcome, f"{summary.submissions:,}", cost, minute, title


def totals(spending: Sequence[Spending], split_by_model: Sequence[Spending], groups: Sequence[str]) -> dict[str, Any]:
    """The report of `flue stats`. Its sums by model come from `split_by_model`, and the others from `spending`."""
    report: dict[str, Any] = {"total": _sum(spending)}
    for group in groups:
        members = defaultdict(list)
        for part in split_by_model if group == "model" else spending:
            members[getattr(part, group)].append(part)
        names = sorted(members, key=lambda name: (name is None, name))
        report[f"by{group.title()}"] = [{group: name} | _sum(members[name]) for name in names]
    return report


def totals_table(report: dict[str, Any], groups: Sequence[str]) -> str:
    """A section for each group, all in the same columns."""
    total = report["total"]
    statuses = [*_SETTLED, *(status for status in UNSETTLED if total["outcomes"][status])]
    headers = ["RUNS", *map(str.upper, statuses), "INPUT", "CACHED", "OUTPUT", "COST", "TIME"]

    def row(name: str | None, sums: dict[str, Any]) -> list[object]:
        counts = [sums["submissions"], *(sums["outcomes"][status] for status in statuses)]
        tokens = [sums["inputTokens"], sums["cachedTokens"], sums["outputTokens"]]
        cost = format_known_cost(sums["knownCost"], complete=not sums["unpriced"])
        return [name, *counts, *tokens, cost, format_seconds(sums["seconds"])]

    blank: list[object] = [""] * len(headers)
    rows = [row("total", total)]
    for group in groups:
        rows += [["", *blank], [group.upper(), *blank]]
        rows += [row(sums[group], sums) for sums in report[f"by{group.title()}"]]
    return table(["", *headers], rows)


def format_known_cost(cost: float | None, *, complete: bool = True) -> str:
    """A sum from which some prices are missing is a lower bound."""
    if cost is None or not (complete or cost):
        return "unknown"
    return format_cost(cost) if complete else f"≥{format_cost(cost)}"


def _sum(parts: Sequence[Spending]) -> dict[str, Any]:
    outcomes = dict.fromkeys((*_SETTLED, *UNSETTLED), 0)
    for part in parts:
        outcomes[part.status] += part.submissions
    unpriced = sum(part.submissions - part.priced for part in parts)
    known_cost = round(sum(part.known_cost for part in parts), 10)
    return {
        "submissions": sum(outcomes.values()),
        "outcomes": outcomes,
        "inputTokens": sum(part.input_tokens for part in parts),
        "outputTokens": sum(part.output_tokens for part in parts),
        "cachedTokens": sum(part.cached_tokens for part in parts),
        "cost": None if unpriced else known_cost,
        "knownCost": known_cost,
        "unpriced": unpriced,
        "seconds": round(sum(part.seconds for part in parts), 3),
    }
