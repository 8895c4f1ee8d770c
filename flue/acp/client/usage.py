"""The tokens and cost of a harness's turn, from wherever that harness reports them."""

from contextlib import suppress
from typing import Any

from msgspec import ValidationError, convert

from flue.acp.client import protocol
from flue.messages import Tokens


class UsageMeter:
    def __init__(self, *, is_new_session: bool) -> None:
        self._reports: list[Tokens] = []
        # A harness reports the cost of its whole session, so a turn's cost is the difference between these two.
        self._cost_before: float | None = 0.0 if is_new_session else None
        self._cost_now: float | None = None

    def count_chunk(self, chunk: protocol.Chunk) -> None:
        self._reports += _tokens_in(chunk.meta)

    def count_result(self, result: protocol.PromptResult) -> None:
        """The usage in a prompt's result covers the whole turn, so it replaces what came with the chunks."""
        self._reports = _tokens_in({"usage": result.usage}) or _tokens_in(result.meta) or self._reports

    def count_cost(self, update: protocol.UsageUpdate) -> None:
        if update.cost and update.cost.currency == "USD":
            self._cost_now = update.cost.amount

    def end_turn(self) -> Tokens:
        tokens = Tokens(
            input=sum(report.input for report in self._reports),
            output=sum(report.output for report in self._reports),
            cached=sum(report.cached for report in self._reports),
            cache_written=sum(report.cache_written for report in self._reports),
            cost=self._cost_now - self._cost_before if self._cost_now and self._cost_before is not None else None,
        )
        self._reports = []
        self._cost_before = self._cost_now
        self._cost_now = None
        return tokens


def _tokens_in(meta: Any) -> list[Tokens]:
    """ACP leaves `_meta` to each harness, so it may hold anything."""
    with suppress(ValidationError):
        if meta and (usage := convert(meta, protocol.Meta).usage) and (tokens := usage.tokens()) != Tokens():
            return [tokens]
    return []
