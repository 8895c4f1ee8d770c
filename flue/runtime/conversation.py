"""A conversation's log, and what its records add up to: the history, the totals and the state."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable
from typing import Self

from msgspec.structs import replace

from flue._util.text import to_json
from flue.envelope import Envelope, Problem
from flue.errors import FlueError
from flue.events import (
    Answered,
    Compacted,
    Event,
    Listener,
    NestedFinished,
    NestedStarted,
    Record,
    Settled,
    Submitted,
    ToolFinished,
)
from flue.runtime.history import History
from flue.runtime.totals import Totals
from flue.runtime.values import Values
from flue.store.database import unavailable
from flue.store.store import Conversation as ConversationRow
from flue.store.store import Store, Submission

_STOPPING_SECONDS = 5.0  # how long a run that was told to stop waits for the store
_LEAST_RECORD_BYTES = 100


class Conversation:
    """Only the process that holds the conversation's lock may add records."""

    def __init__(self, store: Store, row: ConversationRow, listener: Listener = lambda event: None) -> None:
        self.store = store
        self.row = row
        self.history = History()
        """The history of the main agent. `history_of` gives those of the others."""
        self.totals = Totals()
        self.values = Values()
        self.submitted: Submitted | None = None
        """The record of the message being answered."""
        self.submission_id = ""
        self.started_runs: dict[str, NestedStarted] = {}
        """The nested runs that earlier submissions started, by id."""
        self.finished_runs: dict[str, Envelope] = {}
        """The nested runs that earlier submissions finished, by id."""
        self.on_failure: Callable[[BaseException], object] = lambda error: None
        """Called when a record cannot be stored or shown."""
        self.conceal: Callable[[Record], Record] = lambda record: record
        """Takes a private task out of what is stored."""
        self.mirror: Callable[[Record], Awaitable[None]] | None = None
        """For a nested run with a conversation of its own: copies each record to the outer run's log."""
        self.outer: Conversation | None = None
        """The conversation that `mirror` copies to."""
        self.call_ids: set[str] = set()
        self._listener = listener
        self._earlier_children: defaultdict[str, list[Record]] = defaultdict(list)
        self._last_long_result: tuple[str, str] | None = None
        self._write_error: FlueError | None = None
        self._created = False
        self._write_lock = asyncio.Lock()

    @classmethod
    async def open(
        cls, store: Store, row: ConversationRow, last: Submission | None, listener: Listener, *, whole_log: bool
    ) -> Self:
        """Read the log from its last checkpoint, unless `whole_log` is set."""
        conversation = cls(store, row, listener)
        if last:
            # The envelope of a submission that died must count what it did before the last checkpoint.
            whole_log = whole_log or (last.outcome is None and last.seq < row.checkpoint)
            conversation.load(await store.records(row, 0 if whole_log else row.checkpoint))
            conversation.submission_id = last.id
            conversation._created = last.seq == 0
        return conversation

    def load(self, records: Iterable[Record]) -> None:
        for record in records:
            self._fold(record)
            if isinstance(record, NestedStarted):
                self.started_runs[record.id] = record
            elif isinstance(record, NestedFinished):
                self.finished_runs[record.id] = record.envelope
            if record.parent is not None:
                self._earlier_children[record.parent].append(record)

    def history_of(self, parent: str) -> History:
        """The history of a subagent or nested run, with whatever an earlier submission stored of it."""
        history = History()
        for record in self._earlier_children.get(parent, ()):
            history.apply(record)
        history.try_again()
        return history

    async def admit(self, submission: Submission, record: Submitted) -> None:
        created = self.row.length == 0
        await self.store.admit(self.row, submission, record)
        self.submission_id = submission.id
        self._created = created
        self._fold(record)
        self.emit(record)

    async def record(self, record: Record) -> None:
        """Store the record, then show it."""
        async with self._write_lock:
            if self._write_error:  # a later record may depend on the one that is missing
                raise self._write_error
            if isinstance(record, Compacted) and record.parent is None:
                record = self._with_checkpoint(record)
            try:
                await self.store.append(self.row, self.values.shortened(self.conceal(record)))
            except FlueError as error:
                self._write_error = error
                self.on_failure(error)
                raise
            self._fold(record)
            if isinstance(record, Compacted) and record.state is not None:
                self.row.checkpoint = self.row.length - 1
        if self.mirror:
            await self.mirror(record)
        else:
            self.emit(record)
        await _raise_if_cancelled()

    def emit(self, event: Event) -> None:
        try:
            self._listener(event)
        except Exception as error:
            self.on_failure(error)

    async def whole_log(self) -> list[Record]:
        return await self.store.records(self.row)

    async def long_result(self, call_id: str) -> str | None:
        """The uncut text of a result that was too long for the model. Only the one being read is kept in memory."""
        if not self._last_long_result or self._last_long_result[0] != call_id:
            for record in await self.whole_log():
                if isinstance(record, ToolFinished) and record.result.call_id == call_id and record.whole is not None:
                    self._last_long_result = (call_id, record.whole)
                    break
            else:
                return None
        return self._last_long_result[1]

    def unique_id(self, id: str) -> str:
        """An id for a new tool call. Some servers and harnesses send no ids, or the same ones in every turn."""
        # The outer logs get copies of this one's calls, and the user approves a call there by its id.
        used = [self.call_ids]
        outer = self.outer
        while outer:
            used.append(outer.call_ids)
            outer = outer.outer
        number = len(self.call_ids)
        while not id or any(id in ids for ids in used):
            id = f"call_{number}"
            number += 1
        for ids in used:
            ids.add(id)
        return id

    def envelope(self, error: BaseException | None, now: float | None = None) -> Envelope:
        """The current submission's outcome, as of `now` or else of its last record."""
        progress = self.history.progress
        return self.totals.envelope(
            now or self.totals.last_at,
            None if error is None else Problem.of(error),
            progress.reply,
            progress.result,
            id=self.row.id,
            agent=self.row.agent,
            submission_id=self.submission_id,
            uid=self.row.uid,
            created=self._created,
        )

    async def settle(self, settled: Settled) -> None:
        """Store the outcome. It is about to be reported, so it and all before it must outlast a power cut."""
        error = settled.envelope.error
        stopped = error and error.type in ("submission_aborted", "submission_timeout")
        try:
            async with asyncio.timeout(_STOPPING_SECONDS if stopped else None), self._write_lock:
                await self.store.append(self.row, self.conceal(settled))
                if stopped:
                    await _raise_if_cancelled()
        except TimeoutError:
            raise unavailable(self.store.location, "did not take the outcome in time") from None
        await self.store.database.sync()

    def _with_checkpoint(self, record: Compacted) -> Compacted:
        """Add the whole state to the record, but only if the log has grown by more than the state's size.

        Otherwise the store would grow quadratically.
        """
        checkpoint = replace(record, state=dict(self.values.state), call_ids=sorted(self.call_ids))
        added_bytes = len(to_json([checkpoint.state, checkpoint.call_ids]))
        grown_bytes = (self.row.length - self.row.checkpoint) * _LEAST_RECORD_BYTES
        return checkpoint if added_bytes <= grown_bytes else record

    def _fold(self, record: Record) -> None:
        self.totals.apply(record)
        self.values.apply(record)
        if record.parent is None:
            self.history.apply(record)
        if isinstance(record, Answered):
            self.call_ids.update(call.id for call in record.message.calls)
        elif isinstance(record, Compacted):
            self.call_ids.update(record.call_ids)
        elif isinstance(record, Submitted) and record.message:
            self.submitted = record


async def _raise_if_cancelled() -> None:
    """Raise a cancel that arrived during a commit, so that the next step does not begin."""
    if (task := asyncio.current_task()) and task.cancelling():
        await asyncio.sleep(0)
