"""Copying and removing whole conversations. The caller owns them."""

import time

from msgspec.structs import replace
from ulid import ULID

from flue.errors import FlueError
from flue.events import HarnessConnected, Settled
from flue.store.database import Execute
from flue.store.store import Conversation, Store
from flue.text import to_json

_SUBMISSION = """seq, id, agent, model, started_at, outcome, settled_seq,
input_tokens, output_tokens, cached_tokens, cost, seconds"""


async def fork(store: Store, source: Conversation, id: str) -> Conversation:
    """A copy that inherits no keys."""
    if taken := await store.find(source.agent, id):
        message = f"conversation {id!r} of agent {source.agent!r} exists already; choose another id, or delete it"
        raise FlueError("agent_instance_exists", message, {"uid": taken.uid})
    copy, records = replace(source, uid=f"inst_{ULID()}", id=id), await store.records(source)
    if any(isinstance(record, HarnessConnected) for record in records):
        # Sharing the session would mix the two conversations, and a new one would not know the earlier turns.
        message = f"conversation {source.id!r} lives in a harness's session, which flue cannot copy; start a new one"
        raise FlueError("resume_unsupported", message)
    endings = {
        seq: to_json(replace(record, envelope=replace(record.envelope, id=id, uid=copy.uid))).decode()
        for seq, record in enumerate(records)
        if isinstance(record, Settled)
    }
    names = {"source": source.uid, "uid": copy.uid}

    def write(execute: Execute) -> None:
        execute(
            """INSERT INTO flue_conversations (uid, id, created_at, updated_at, agent, data, checkpoint, title)
            SELECT :uid, :id, :now, :now, agent, data, checkpoint, title FROM flue_conversations WHERE uid = :source""",
            names | {"id": id, "now": time.time()},
        )
        execute(
            f"""INSERT INTO flue_submissions (uid, inherited, {_SUBMISSION})
            SELECT :uid, 1, {_SUBMISSION} FROM flue_submissions WHERE uid = :source""",
            names,
        )
        execute(
            "INSERT INTO flue_records (uid, seq, body) SELECT :uid, seq, body FROM flue_records WHERE uid = :source",
            names,
        )
        for seq, body in endings.items():
            row = {"uid": copy.uid, "seq": seq, "body": body}
            execute("UPDATE flue_records SET body = :body WHERE uid = :uid AND seq = :seq", row)

    await store.database.transact(write, write=True, lock=copy.lock)
    await store.database.sync()
    return copy


async def delete(store: Store, conversations: list[tuple[str, str]]) -> list[dict[str, str]]:
    """Remove each (agent, id), all or none, without reading it: a damaged conversation can be deleted too."""

    def write(execute: Execute) -> list[dict[str, str]]:
        deleted = []
        for agent, id in conversations:
            name = {"id": id, "agent": agent}
            for (uid,) in execute("SELECT uid FROM flue_conversations WHERE id = :id AND agent = :agent", name):
                for table in ("flue_records", "flue_submissions", "flue_conversations"):
                    execute(f"DELETE FROM {table} WHERE uid = :uid", {"uid": uid})
                deleted.append(name | {"uid": uid})
        return deleted

    deleted = await store.database.transact(write, write=True)
    try:
        await store.database.scrub()
    except FlueError as error:
        message = f"the deletion is done, but its text may be left in the file until the next one: {error.message}"
        raise FlueError(error.type, message) from None
    return deleted
