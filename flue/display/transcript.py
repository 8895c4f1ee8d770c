"""A stored conversation, read back as the tree of each submission."""

from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from flue.display.trace import Call, Step, Trace, walk
from flue.envelope import Envelope, Problem, Usage
from flue.errors import PROCESS_DIED
from flue.events import Record, Settled, Submitted
from flue.runtime.totals import Totals
from flue.runtime.values import Values
from flue.store.catalog import Status, agent_of, existing, is_owned, moment
from flue.store.database import damaged
from flue.store.store import Conversation, Store


class Exchange(Struct, frozen=True):
    """One submission."""

    submitted: Submitted
    model: str
    inherited: bool
    records: list[Record]
    """All but the ending."""
    steps: list[Step]
    ending: Settled
    """Where none is stored, as much of one as is known."""

    @property
    def envelope(self) -> Envelope:
        return self.ending.envelope

    @property
    def usage(self) -> Usage:
        return self.envelope.usage or Usage()

    @property
    def status(self) -> Status:
        if self.envelope.error and self.envelope.error.type == "submission_interrupted":
            return "interrupted"
        return "waiting" if self.envelope.pending else self.envelope.outcome


class Transcript(Struct, frozen=True):
    conversation: Conversation
    store: str
    exchanges: list[Exchange]
    state: dict[str, Any]


async def read_transcript(store: Store, id: str, name: str | None) -> Transcript:
    """Never waits for a run, and writes nothing."""
    conversation, records, running = await _snapshot(store, await agent_of(store, id, name), id)
    rows = await store.query(
        "SELECT seq, model, inherited FROM flue_submissions WHERE uid = :uid AND seq < :length ORDER BY seq",
        {"uid": conversation.uid, "length": len(records)},
    )
    messages = {seq: record for seq, record in enumerate(records) if isinstance(record, Submitted)}
    if 0 not in messages or list(messages) != [seq for seq, _, _ in rows]:
        raise damaged(store.location, f"conversation {id!r} lacks submissions")

    trace = Trace()
    totals = Totals()
    values = Values()
    exchanges = []
    for (start, model, inherited), stop in zip(rows, [*list(messages)[1:], len(records)], strict=True):
        own = records[start:stop]
        for record in own:
            trace.apply(record)
            totals.apply(record)
            values.apply(record)
        if isinstance(ending := own[-1], Settled):
            own.pop()
        else:
            envelope = totals.envelope(
                ending.at,
                Problem(PROCESS_DIED, "submission_interrupted"),
                id=id,
                agent=conversation.agent,
                submission_id=messages[start].submission_id,
                uid=conversation.uid,
                created=start == 0,
            )
            if running:  # no stored envelope can say so
                envelope = replace(envelope, outcome="running", error=None)
            ending = Settled(envelope, at=ending.at)
        exchanges.append(Exchange(messages[start], model, bool(inherited), own, trace.steps, ending))
    for step, _ in walk(trace.steps):
        if isinstance(step, Call):
            step.running = running
    return Transcript(conversation, store.location, exchanges, values.state)


def format_moment(at: float) -> str:
    return f"{moment(at):%Y-%m-%d %H:%M:%S} UTC"


async def _snapshot(store: Store, agent: str, id: str) -> tuple[Conversation, list[Record], bool]:
    """The conversation, its records, and whether a live process is adding to them."""
    while True:
        conversation = await existing(store, agent, id)
        records = await store.records(conversation)
        if isinstance(records[-1], Settled):
            return conversation, records, False
        if await is_owned(store, agent, id):
            return conversation, records, True
        if await store.find(agent, id) == conversation:  # else its run ended in good order since we read it
            return conversation, records, False
