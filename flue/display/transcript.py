"""A stored conversation, read back as the tree of each submission."""

from typing import Any

from msgspec import Struct

from flue.display.trace import Notice, Step, Trace
from flue.envelope import Problem, Result, Usage
from flue.events import Compacted, FilesChanged, HarnessConnected, Planned, Record, Repaired, Settled, Submitted
from flue.runtime.tally import Tally
from flue.store.catalog import Status, is_owned, not_found
from flue.store.database import damaged
from flue.store.store import Conversation, Store

_DIED = Problem("its process died before it finished; send the next message", "submission_interrupted")


class Exchange(Struct, kw_only=True):
    """One submission. Only one that is still running has no `settled`."""

    submitted: Submitted
    model: str
    inherited: bool
    first: bool
    records: list[Record]
    steps: list[Step]
    usage: Usage = Usage()
    settled: Settled | None = None

    @property
    def problem(self) -> Problem | None:
        return self.settled.envelope.error if self.settled else None

    @property
    def status(self) -> Status:
        if self.problem and self.problem.type == "submission_interrupted":
            return "interrupted"
        return self.settled.envelope.outcome if self.settled else "running"


class Transcript(Struct, frozen=True):
    conversation: Conversation
    store: str
    exchanges: list[Exchange]
    state: dict[str, Any]


async def read_transcript(store: Store, agent: str, id: str) -> Transcript:
    """Never waits for a run, and writes nothing."""
    if not (conversation := await store.find(agent, id)):
        raise not_found(store, id)
    records, dead = await store.records(conversation), False
    if not isinstance(records[-1], Settled) and not await is_owned(store, agent, id):
        latest = await store.find(agent, id)  # it may have ended in good order since we read it
        if latest is None or (latest.uid, latest.length) != (conversation.uid, conversation.length):
            return await read_transcript(store, agent, id)
        dead = True
    rows = await store.query(
        "SELECT seq, model, inherited FROM flue_submissions WHERE uid = :uid", {"uid": conversation.uid}
    )
    facts = {seq: {"model": model, "inherited": bool(inherited), "first": seq == 0} for seq, model, inherited in rows}
    if not {0, *(seq for seq, record in enumerate(records) if isinstance(record, Submitted))} <= facts.keys():
        raise damaged(store.location, f"conversation {id!r} lacks submissions")

    trace, tally = Trace(), Tally()
    exchanges: list[Exchange] = []
    for seq, record in enumerate(records):
        trace.apply(record)
        tally.apply(record)
        if isinstance(record, Submitted):
            exchanges.append(Exchange(submitted=record, records=[], steps=trace.steps, **facts[seq]))
        if isinstance(record, Settled):
            exchanges[-1].settled, exchanges[-1].usage = record, record.envelope.usage or Usage()
        else:
            exchanges[-1].records.append(record)
    if not (last := exchanges[-1]).settled:
        last.usage = tally.usage(records[-1].at)
        last.settled = Settled(unsettled_envelope(conversation, last, _DIED), at=records[-1].at) if dead else None
    return Transcript(conversation, store.location, exchanges, tally.state)


def unsettled_envelope(conversation: Conversation, exchange: Exchange, problem: Problem | None = None) -> Result:
    """As much of the envelope as is known of a submission that has stored none."""
    outcome: Any = "failed" if problem else "running"
    return Result(
        id=conversation.id,
        agent=conversation.agent,
        submission_id=exchange.submitted.submission_id,
        outcome=outcome,
        error=problem,
        uid=conversation.uid,
        created=exchange.first,
        usage=exchange.usage,
    )


def describe(notice: Notice) -> str:
    match notice:
        case Compacted():
            return "compacted: older turns gave way to a summary"
        case Repaired():
            return f"the provider rejected earlier {notice.dropped}, which is no longer sent"
        case HarnessConnected(harness=harness):
            return f"{harness.id} {harness.version or ''} · session {harness.session_id}"
        case Planned():
            return "plan: " + "; ".join(f"{step.text} ({step.status})" for step in notice.steps)
        case FilesChanged():
            return f"changed {', '.join(notice.paths)}"
    return f"{notice.model} wrote a summary"
