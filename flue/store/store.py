"""Conversations, their submissions and their append-only records."""

import asyncio
import time
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from functools import cache, lru_cache
from typing import Any

import msgspec
from msgspec import Struct

from flue._util.concurrency import wait_at_most
from flue._util.text import digest, one_line, printable, to_json
from flue.envelope import Outcome, Usage
from flue.errors import FlueError
from flue.events import Compacted, Record, Settled, Submitted
from flue.messages import Text, Tokens
from flue.store.database import Database, Execute, Outage, T, damaged, unavailable

_OUTAGE_PAUSE_SECONDS = 0.25


class Conversation(Struct):
    uid: str
    id: str
    agent: str
    data: Any = None
    checkpoint: int = 0
    """The sequence number of the last compaction."""
    length: int = 0
    """How many records it has. The next record gets this number, so a writer that has fallen behind fails."""

    @property
    def lock(self) -> str:
        return _lock_name(self.agent, self.id)


class Submission(Struct, frozen=True):
    id: str
    model: str
    key: str | None = None
    input_digest: str | None = None
    seq: int = 0
    outcome: Outcome | None = None
    settled_seq: int | None = None
    terms: str | None = None
    """What the key is bound to besides the input, as JSON that only the runtime reads. Format 1 has none."""
    batch_key: str | None = None
    nested: bool = False
    """Another run started this one, and counts its tokens and cost."""


class Store:
    def __init__(self, database: Database) -> None:
        self.database = database
        self.location = database.location
        self.outage_patience: float = 0
        """For how many seconds runs wait for a database server that is down, before they fail."""
        self.on_outage: Callable[[str], object] = lambda message: None
        """Called with a message, once, when such a wait begins."""
        self._outage_began: float | None = None
        self._queues: dict[str, deque[asyncio.Event]] = {}
        """For each conversation's lock, this store's runs that hold it or wait for it, in order."""
        self._owned: set[str] = set()
        self._regained: set[str] = set()
        """The owned locks that were lost for a time, in which someone else may have changed the conversation."""

    @asynccontextmanager
    async def own(self, agent: str, id: str, timeout: float, on_wait: Callable[[], object]) -> AsyncIterator[None]:
        """Be the conversation's only writer, waiting up to `timeout` seconds for another to finish."""
        name = _lock_name(agent, id)
        announce_once = cache(on_wait)
        turn = asyncio.Event()
        queue = self._queues.setdefault(name, deque())
        queue.append(turn)
        try:
            deadline = time.monotonic() + timeout
            pause = 0.005
            # Only the first run in the queue asks the database.
            while queue[0] is not turn or not await self._despite_outage(lambda: self.database.lock(name)):
                announce_once()
                seconds_left = deadline - time.monotonic()
                if seconds_left <= 0:
                    message = f"another run has held conversation {id!r} for {timeout:g} s; try again when it ends"
                    raise FlueError("conversation_busy", message)
                if queue[0] is turn:
                    pause = min(pause * 1.5, 0.1)
                    await asyncio.sleep(pause)
                else:
                    await wait_at_most(seconds_left, turn)
            self._owned.add(name)
            yield
        finally:
            try:
                if queue[0] is turn:
                    self._owned.discard(name)
                    self._regained.discard(name)
                    await self.database.unlock(name)
            finally:
                queue.remove(turn)
                if queue:
                    queue[0].set()
                else:
                    del self._queues[name]

    async def find(self, agent: str, id: str) -> Conversation | None:
        rows = await self.query(
            """SELECT uid, data, checkpoint, (SELECT max(seq) + 1 FROM flue_records r WHERE r.uid = c.uid)
            FROM flue_conversations c WHERE id = :id AND agent = :agent""",
            {"id": id, "agent": agent},
            _lock_name(agent, id),
        )
        for uid, data, checkpoint, length in rows:
            if not length:
                raise damaged(self.location, f"conversation {id!r} has no records")
            return Conversation(uid, id, agent, self._decoded(msgspec.json.decode, data), checkpoint, length)
        return None

    async def id_of(self, agent: str, uid: str) -> str | None:
        rows = await self.query(
            "SELECT id FROM flue_conversations WHERE uid = :uid AND agent = :agent", {"uid": uid, "agent": agent}
        )
        return rows[0][0] if rows else None

    async def last_submission(self, conversation: Conversation, key: str | None = None) -> Submission | None:
        """The conversation's latest submission, or its latest with this key."""
        rows = await self.query(
            f"""SELECT {", ".join(Submission.__struct_fields__)} FROM flue_submissions
            WHERE uid = :uid {"" if key is None else "AND key = :key"} ORDER BY seq DESC LIMIT 1""",
            {"uid": conversation.uid, "key": key},
            conversation.lock,
        )
        return _submission(rows[0]) if rows else None

    async def submission_before(self, conversation: Conversation, later: Submission) -> Submission | None:
        rows = await self.query(
            f"""SELECT {", ".join(Submission.__struct_fields__)} FROM flue_submissions
            WHERE uid = :uid AND seq < :seq ORDER BY seq DESC LIMIT 1""",
            {"uid": conversation.uid, "seq": later.seq},
            conversation.lock,
        )
        return _submission(rows[0]) if rows else None

    async def discard_from(self, conversation: Conversation, first: Submission) -> None:
        """Remove a submission and all that follows it, and with the first one the conversation."""
        row = {"uid": conversation.uid, "seq": first.seq}

        def write(execute: Execute) -> None:
            for table in ("flue_records", "flue_model_usage", "flue_submissions"):
                execute(f"DELETE FROM {table} WHERE uid = :uid AND seq >= :seq", row)
            if first.seq:
                execute("UPDATE flue_conversations SET checkpoint = 0 WHERE uid = :uid AND checkpoint >= :seq", row)
            else:
                execute("DELETE FROM flue_conversations WHERE uid = :uid", row)

        await self._transact(write, write=True, lock=conversation.lock)

    async def first_batch_key(self, agent: str, id: str) -> str | None:
        """The key of the batch that created the conversation, if one did."""
        rows = await self.query(
            """SELECT s.batch_key FROM flue_conversations c JOIN flue_submissions s ON s.uid = c.uid AND s.seq = 0
            WHERE c.id = :id AND c.agent = :agent""",
            {"id": id, "agent": agent},
        )
        return rows[0][0] if rows else None

    async def batch_binding(self, agent: str, key: str) -> str | None:
        """What the batch of this key is bound to, as JSON that only batches read."""
        rows = await self.query(
            "SELECT binding FROM flue_batches WHERE agent = :agent AND key = :key", {"agent": agent, "key": key}
        )
        return rows[0][0] if rows else None

    async def save_batch_binding(self, agent: str, key: str, binding: str) -> None:
        statement = """INSERT INTO flue_batches (agent, key, binding) VALUES (:agent, :key, :binding)
            ON CONFLICT (agent, key) DO UPDATE SET binding = excluded.binding"""
        row = {"agent": agent, "key": key, "binding": binding}
        await self._transact(lambda execute: execute(statement, row), write=True)

    async def records(self, conversation: Conversation, start: int = 0, stop: int | None = None) -> list[Record]:
        stop = conversation.length if stop is None else stop
        rows = await self.query(
            "SELECT body FROM flue_records WHERE uid = :uid AND seq >= :start AND seq < :stop ORDER BY seq",
            {"uid": conversation.uid, "start": start, "stop": stop},
            conversation.lock,
        )
        if len(rows) != stop - start:
            raise damaged(self.location, f"conversation {conversation.id!r} lacks records")
        return [self._decoded(_record_decoder().decode, body) for (body,) in rows]

    async def admit(self, conversation: Conversation, submission: Submission, record: Submitted) -> None:
        """Store a submission and its message, and with the first one the conversation."""

        def describe(execute: Execute) -> None:
            row = {"uid": conversation.uid, "agent": conversation.agent, "at": record.at}
            if conversation.length:
                execute("UPDATE flue_conversations SET updated_at = :at WHERE uid = :uid", row)
            else:
                execute(
                    """INSERT INTO flue_conversations (uid, id, agent, data, title, checkpoint, created_at, updated_at)
                    VALUES (:uid, :id, :agent, :data, :title, 0, :at, :at)""",
                    row | {"id": conversation.id, "data": to_json(conversation.data).decode(), "title": _title(record)},
                )
            execute(
                """INSERT INTO flue_submissions
                (uid, seq, id, agent, model, key, input_digest, terms, batch_key, nested, started_at)
                VALUES (:uid, :seq, :id, :agent, :model, :key, :input_digest, :terms, :batch_key, :nested, :at)""",
                msgspec.structs.asdict(submission)
                | row
                | {"seq": conversation.length, "model": printable(submission.model), "nested": int(submission.nested)},
            )

        await self.append(conversation, record, describe)

    async def append(
        self, conversation: Conversation, record: Record, also: Callable[[Execute], None] | None = None
    ) -> None:
        """Store the conversation's next record, and do `also` in the same transaction."""
        row = {"uid": conversation.uid, "seq": conversation.length, "body": _encoded(record)}

        def write(execute: Execute) -> None:
            if conversation.lock in self._regained and self._is_stored(execute, conversation, row):
                return
            execute("INSERT INTO flue_records (uid, seq, body) VALUES (:uid, :seq, :body)", row)
            if also:
                also(execute)
            if isinstance(record, Compacted) and record.parent is None and record.state is not None:
                execute("UPDATE flue_conversations SET checkpoint = :seq WHERE uid = :uid", row)
            elif isinstance(record, Settled):
                _settle_submission(execute, conversation, record)

        await self._transact(write, write=True, lock=conversation.lock)
        conversation.length += 1

    async def query(self, statement: str, parameters: Mapping[str, Any], lock: str | None = None) -> Any:
        return await self._transact(lambda execute: execute(statement, parameters), write=False, lock=lock)

    async def _transact(self, work: Callable[[Execute], T], *, write: bool, lock: str | None = None) -> T:
        return await self._despite_outage(lambda: self.database.transact(work, write=write, lock=lock), lock)

    async def _despite_outage(self, attempt: Callable[[], Awaitable[T]], lock: str | None = None) -> T:
        """Repeat `attempt` while the server is down. A connection takes its locks with it, so get `lock` back first."""
        deadline: float | None = None
        while True:
            try:
                if deadline is not None and lock in self._owned:
                    self._regained.add(lock)
                    await self.database.lock(lock)  # if someone else has it, the attempt fails again
                value = await attempt()
            except Outage as outage:
                deadline = deadline or self._outage_deadline(outage)
                if time.monotonic() >= deadline:
                    raise
                await asyncio.sleep(_OUTAGE_PAUSE_SECONDS)
            else:
                self._outage_began = None
                return value

    def _outage_deadline(self, outage: Outage) -> float:
        """All runs share one deadline, so that a server that stays down does not delay each of them in turn."""
        if self._outage_began is None:
            self._outage_began = time.monotonic()
            if self.outage_patience:
                self.on_outage(f"waiting up to {self.outage_patience:g} s for the store {self.location} to come back")
        return self._outage_began + self.outage_patience

    def _is_stored(self, execute: Execute, conversation: Conversation, row: dict[str, Any]) -> bool:
        """Whether an attempt to append this record was committed just before its connection was lost."""
        rows = execute(
            "SELECT seq, body FROM flue_records WHERE uid = :uid AND seq >= :seq - 1 ORDER BY seq LIMIT 2", row
        )
        if conversation.length and not rows:
            raise unavailable(self.location, f"no longer has conversation {conversation.id!r}", "Start a new one")
        return any(seq == row["seq"] and body == row["body"] for seq, body in rows)

    def _decoded(self, decode: Callable[[str], Any], text: str) -> Any:
        try:
            return decode(text)
        except (ValueError, TypeError, RecursionError) as error:
            raise damaged(self.location, error) from None


def _submission(row: Any) -> Submission:
    return msgspec.structs.replace(Submission(*row), nested=bool(row[-1]))


def _title(record: Submitted) -> str:
    """The start of the user's own words, or else the names of the attachments."""
    first_part = record.message.parts[0] if record.message and record.message.parts else None
    text = first_part.text if isinstance(first_part, Text) else ""
    return one_line(printable(text[:1000].strip() or ", ".join(record.attached)), 80)


def _settle_submission(execute: Execute, conversation: Conversation, record: Settled) -> None:
    """Copy the outcome and the usage to the latest submission's rows, which `list` and `stats` read."""
    latest = execute(
        "SELECT seq, model, outcome FROM flue_submissions WHERE uid = :uid ORDER BY seq DESC LIMIT 1",
        {"uid": conversation.uid},
    )
    for seq, first_model, outcome in latest:
        if outcome is not None:
            return
        envelope = record.envelope
        row = {"uid": conversation.uid, "seq": seq}
        ending = {"outcome": envelope.outcome, "waiting": int(bool(envelope.pending)), "end": conversation.length}
        execute(
            """UPDATE flue_submissions SET outcome = :outcome, waiting = :waiting, settled_seq = :end,
            input_tokens = :input_tokens, output_tokens = :output_tokens, cached_tokens = :cached_tokens,
            cost = :cost, seconds = :seconds WHERE uid = :uid AND seq = :seq""",
            row | ending | msgspec.structs.asdict(envelope.usage or Usage()),
        )
        if not record.by_model:
            return
        by_model = {printable(model): tokens for model, tokens in record.by_model.items()}
        if "/" in first_model:  # a workflow or a harness is stored under a plain name, and is not a model
            by_model.setdefault(first_model, Tokens(cost=0.0))  # it was asked, even if it never answered
        for model, tokens in by_model.items():
            execute(
                """INSERT INTO flue_model_usage (uid, seq, model, input_tokens, output_tokens, cached_tokens, cost)
                VALUES (:uid, :seq, :model, :input, :output, :cached, :cost)""",
                row | {"model": model} | msgspec.structs.asdict(tokens),
            )


def _encoded(record: Record) -> str:
    """The record as JSON. It is decoded once as a check, since an unreadable record would end its conversation."""
    try:
        body = to_json(record)
        msgspec.json.decode(body, type=type(record))
    except (ValueError, TypeError, RecursionError) as error:
        message = f"a {type(record).__name__} record cannot be stored: {error}. Check the value that it names"
        raise FlueError("agent_error", message) from None
    return body.decode()


@cache
def _record_decoder() -> "msgspec.json.Decoder[Record]":
    """Built on first use, because that takes milliseconds and a new conversation reads no record."""
    return msgspec.json.Decoder(Record)


@lru_cache(1024)  # every statement of a run asks for it
def _lock_name(agent: str, id: str) -> str:
    return digest([agent, id])
