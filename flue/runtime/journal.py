"""The log of a conversation that this process owns, and the folds that follow it."""

import asyncio
from collections.abc import Callable
from typing import Self

from msgspec import UNSET

from flue.envelope import Envelope, Problem
from flue.errors import FlueError
from flue.events import Answered, Compacted, Event, Listener, Record, Settled, Submitted
from flue.runtime.history import History
from flue.runtime.tally import Tally
from flue.store.database import unavailable
from flue.store.store import Conversation, Store, Submission

_STOPPING_SECONDS = 5.0  # how long a run that was told to stop waits for the store


class Journal:
    def __init__(self, store: Store, conversation: Conversation, listener: Listener) -> None:
        self.store, self.conversation = store, conversation
        self.history, self.tally = History(), Tally()
        self.call_ids: set[str] = set()
        self.failure: BaseException | None = None
        """Set once a record could not be stored or shown; the run must then fail."""
        self.conceal: Callable[[Record], Record] = lambda record: record
        """Takes a private task out of what is stored."""
        self._listener = listener
        self._gap: FlueError | None = None
        self._submission_id, self._created, self._last_at = "", False, 0.0
        self._in_order = asyncio.Lock()

    @classmethod
    async def open(
        cls, store: Store, conversation: Conversation, last: Submission | None, listener: Listener, *, resumed: bool
    ) -> Self:
        journal = cls(store, conversation, listener)
        if last:
            # What an unfinished submission has yet to report may lie before the last compaction.
            whole = resumed or (last.outcome is None and last.seq < conversation.checkpoint)
            for record in await store.records(conversation, 0 if whole else conversation.checkpoint):
                journal._fold(record)
            journal._submission_id, journal._created = last.id, last.seq == 0
        return journal

    async def admit(self, submission: Submission, record: Submitted) -> None:
        created = self.conversation.length == 0
        await self.store.admit(self.conversation, submission, record)
        self._submission_id, self._created = submission.id, created
        self._fold(record)
        self.emit(record)

    async def record(self, record: Record) -> None:
        """Store, then show."""
        async with self._in_order:
            if self._gap:  # a later record may rest on the one that is missing
                raise self._gap
            record = self.tally.shortened(record)
            try:
                await self.store.append(self.conversation, self.conceal(record))
            except FlueError as error:
                self.failure = self._gap = error
                raise
            self._fold(record)
        self.emit(record)
        await _heed_cancel()
        if self.failure:
            raise self.failure

    async def whole_log(self) -> list[Record]:
        return await self.store.records(self.conversation)

    def emit(self, event: Event) -> None:
        try:
            self._listener(event)
        except Exception as error:
            self.failure = self.failure or error

    def unique_id(self, id: str) -> str:
        """For a new tool call. Some servers and harnesses send no ids, or the same ones in every turn."""
        number = len(self.call_ids)
        while not id or id in self.call_ids:
            id, number = f"call_{number}", number + 1
        self.call_ids.add(id)
        return id

    def envelope(self, error: BaseException | None, now: float | None = None) -> Envelope:
        """The current submission's outcome, as of `now` or else of its last record."""
        problem, tally = None if error is None else Problem.of(error), self.tally
        return Envelope(
            id=self.conversation.id,
            agent=self.conversation.agent,
            submission_id=self._submission_id,
            outcome="completed" if not problem else "aborted" if problem.type == "submission_aborted" else "failed",
            message=None if problem else self.history.reply,
            error=problem,
            uid=self.conversation.uid,
            created=self._created,
            usage=tally.usage(now or self._last_at),
            result=UNSET if problem else self.history.result,
            data=tally.data,
            denied=tally.denied,
            harness=tally.harness,
            artifacts=list(tally.artifacts) if tally.harness else None,
        )

    async def settle(self, envelope: Envelope) -> None:
        """Store the outcome. It is about to be reported, so it and all before it must outlast a power cut."""
        stopped = envelope.error and envelope.error.type in ("submission_aborted", "submission_timeout")
        try:
            async with asyncio.timeout(_STOPPING_SECONDS if stopped else None), self._in_order:
                await self.store.append(self.conversation, self.conceal(Settled(envelope)))
                if stopped:
                    await _heed_cancel()
        except TimeoutError:
            raise unavailable(self.store.location, "did not take the outcome in time") from None
        await self.store.database.sync()

    def _fold(self, record: Record) -> None:
        self._last_at = record.at
        self.tally.apply(record)
        if record.parent is None:
            self.history.apply(record)
        if isinstance(record, Answered):
            self.call_ids.update(call.id for call in record.message.calls)
        elif isinstance(record, Compacted):
            self.call_ids.update(record.call_ids)


async def _heed_cancel() -> None:
    """A cancel that came during a commit must land before the next step begins."""
    if (task := asyncio.current_task()) and task.cancelling():
        await asyncio.sleep(0)
