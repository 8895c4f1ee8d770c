"""What a harness's turn has used, from wherever that harness reports it."""

from contextlib import suppress
from typing import Any

from msgspec import ValidationError, convert

from flue.acp.client import wire
from flue.messages import Tokens


class Meter:
    def __init__(self) -> None:
        self._reports: list[Tokens] = []
        self.cost_before: float | None = None
        """A harness reports the cost of its whole session, so a turn's is known only if this is."""
        self._cost_now: float | None = None

    def count_chunk(self, chunk: wire.Chunk) -> None:
        self._reports += _tokens_in(chunk.meta)

    def count_ending(self, ending: wire.Ending) -> None:
        """Its usage stands for the whole turn, in place of what came with the chunks."""
        self._reports = _tokens_in({"usage": ending.usage}) or _tokens_in(ending.meta) or self._reports

    def count_cost(self, update: wire.UsageUpdate) -> None:
        if update.cost and update.cost.currency == "USD":
            self._cost_now = update.cost.amount

    def end_turn(self) -> Tokens:
        reports, before, now = self._reports, self.cost_before, self._cost_now
        self._reports, self.cost_before, self._cost_now = [], now, None
        return Tokens(
            input=sum(report.input for report in reports),
            output=sum(report.output for report in reports),
            cached=sum(report.cached for report in reports),
            cache_written=sum(report.cache_written for report in reports),
            cost=now - before if now and before is not None else None,
        )


def _tokens_in(meta: Any) -> list[Tokens]:
    """`_meta` is each harness's own, so what is there may be anything."""
    with suppress(ValidationError):
        if meta and (usage := convert(meta, wire.Meta).usage) and (tokens := usage.tokens()) != Tokens():
            return [tokens]
    return []
