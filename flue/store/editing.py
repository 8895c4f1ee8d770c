"""Copying and removing whole conversations."""

import time
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial

from msgspec import Struct
from msgspec.structs import replace
from ulid import ULID

from flue._util.text import to_json
from flue.errors import FlueError
from flue.events import HarnessConnected, Record, Settled
from flue.store.catalog import agent_of, existing
from flue.store.database import Execute
from flue.store.store import Conversation, Store

_COPIED_COLUMNS = """seq, id, agent, model, started_at, outcome, settled_seq,
input_tokens, output_tokens, cached_tokens, cost, seconds, nested, waiting"""

Closing = Callable[[list[Record]], list[Record]]
"""Given a conversation's records, gives those that its copy gets in addition, as the end of its last submission."""


class Wait(Struct, frozen=True):
    """How long to wait for a run to end. `announce` is called with the id of a conversation that is in use."""

    seconds: float
    announce: Callable[[str], object]


async def fork(store: Store, id: str, name: str | None, new: str, wait: Wait, closing: Closing) -> Conversation:
    """Copy a conversation under the id `new`. The copy inherits no keys."""
    agent = await agent_of(store, id, name)
    async with _owning(store, [(agent, id), (agent, new)], wait):
        return await _copy(store, await existing(store, agent, id), new, closing)


async def delete(store: Store, ids: Iterable[str], name: str | None, wait: Wait) -> list[dict[str, str]]:
    """Remove all the conversations or none. Their records are not read, so damaged ones can be deleted too."""
    conversations = [(await agent_of(store, id, name), id) for id in ids]

    def write(execute: Execute) -> list[dict[str, str]]:
        deleted = []
        for agent, id in conversations:
            row = {"id": id, "agent": agent}
            for (uid,) in execute("SELECT uid FROM flue_conversations WHERE id = :id AND agent = :agent", row):
                for table in ("flue_records", "flue_model_usage", "flue_submissions", "flue_conversations"):
                    execute(f"DELETE FROM {table} WHERE uid = :uid", {"uid": uid})
                deleted.append(row | {"uid": uid})
        return deleted

    async with _owning(store, conversations, wait):
        deleted = await store.database.transact(write, write=True)
    try:
        await store.database.scrub()
    except FlueError as error:
        message = f"the conversations are deleted, but their text may stay in the file for now: {error.message}"
        raise FlueError(error.type, message) from None
    return deleted


@asynccontextmanager
async def _owning(store: Store, conversations: list[tuple[str, str]], wait: Wait) -> AsyncIterator[None]:
    """Hold each (agent, id), as a run would. They are taken in order, so that two commands cannot deadlock."""
    async with AsyncExitStack() as stack:
        for agent, id in sorted(set(conversations)):
            await stack.enter_async_context(store.own(agent, id, wait.seconds, partial(wait.announce, id)))
        yield


async def _copy(store: Store, source: Conversation, id: str, closing: Closing) -> Conversation:
    if taken := await store.find(source.agent, id):
        message = f"conversation {id!r} of agent {source.agent!r} exists already; choose another id, or delete it"
        raise FlueError("agent_instance_exists", message, {"uid": taken.uid})
    copy = replace(source, uid=f"inst_{ULID()}", id=id)
    records = await store.records(source)
    if any(isinstance(record, HarnessConnected) for record in records):
        # Sharing the session would mix the two conversations, and a new one would not know the earlier turns.
        message = f"conversation {source.id!r} lives in a harness's session, which flue cannot copy; start a new one"
        raise FlueError("resume_unsupported", message)
    end = len(records) - isinstance(records[-1], Settled)
    added = closing(records)
    records[end:end] = added
    bodies = {seq: to_json(record).decode() for seq, record in enumerate(added, end)}
    for seq, record in enumerate(records):
        if isinstance(record, Settled):
            bodies[seq] = to_json(replace(record, envelope=replace(record.envelope, id=id, uid=copy.uid))).decode()
    names = {"source": source.uid, "uid": copy.uid}

    def write(execute: Execute) -> None:
        execute(
            """INSERT INTO flue_conversations (uid, id, created_at, updated_at, agent, data, checkpoint, title)
            SELECT :uid, :id, :now, :now, agent, data, checkpoint, title FROM flue_conversations WHERE uid = :source""",
            names | {"id": id, "now": time.time()},
        )
        execute(
            f"""INSERT INTO flue_submissions (uid, inherited, {_COPIED_COLUMNS})
            SELECT :uid, 1, {_COPIED_COLUMNS} FROM flue_submissions WHERE uid = :source""",
            names,
        )
        execute(
            "UPDATE flue_submissions SET settled_seq = :moved WHERE uid = :uid AND settled_seq = :end",
            {"uid": copy.uid, "end": end, "moved": end + len(added)},
        )
        execute(
            "INSERT INTO flue_records (uid, seq, body) SELECT :uid, seq, body FROM flue_records WHERE uid = :source",
            names,
        )
        for seq, body in bodies.items():
            execute(
                """INSERT INTO flue_records (uid, seq, body) VALUES (:uid, :seq, :body)
                ON CONFLICT (uid, seq) DO UPDATE SET body = excluded.body""",
                {"uid": copy.uid, "seq": seq, "body": body},
            )

    await store.database.transact(write, write=True, lock=copy.lock)
    await store.database.sync()
    return copy
