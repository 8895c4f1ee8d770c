"""Whether a job may enter its conversation, and storing it there."""

from functools import partial

from msgspec import UNSET, Struct
from ulid import ULID

from flue._util.text import digest
from flue.envelope import Envelope
from flue.errors import PROCESS_DIED, FlueError
from flue.events import Listener, Logged, Settled, Submitted
from flue.messages import Text, UserMessage
from flue.runtime.job import Job
from flue.runtime.journal import Journal
from flue.store.store import Conversation, Store, Submission


class Admission(Struct, frozen=True):
    """A job that may run. Nothing has been stored yet."""

    job: Job
    journal: Journal
    last: Submission | None = None
    resumed: bool = False
    """Its key is unfinished, so the message is there already."""
    envelope: Envelope | None = None
    """Its key has completed, with this envelope."""

    async def admit(self, submission_id: str, model: str) -> None:
        job, journal = self.job, self.journal
        if self.last and self.last.outcome is None:
            # We hold the lock, so its owner is dead.
            await journal.settle(journal.envelope(FlueError("submission_interrupted", PROCESS_DIED)))
        if job.private:
            from flue.privacy import Concealer, rewrite

            journal.conceal = partial(rewrite, change=Concealer(job.message))
            message = UserMessage((Text(f"[a task of {len(job.message)} characters, not kept]"),))
        else:
            message = UserMessage((Text(job.message), *(attachment.part() for attachment in job.attachments)))
        submission = Submission(submission_id, model, job.key, job.key and _input_digest(job))
        names = tuple(attachment.name for attachment in job.attachments)
        record = Submitted(submission_id) if self.resumed else Submitted(submission_id, message, names)
        await journal.admit(submission, record)


async def examine(store: Store, agent: str, id: str, job: Job, listener: Listener) -> Admission:
    """The caller owns the conversation."""
    conversation = await store.find(agent, id)
    if job.uid is not None and (not conversation or conversation.uid != job.uid):
        message = f"agent {agent!r} has no conversation {id!r} with the uid {job.uid!r}; check it, or drop --uid"
        raise FlueError("agent_instance_not_found", message)
    if conversation is None:
        if job.must_exist:
            raise FlueError("agent_instance_not_found", f"there is no conversation {id!r}; `flue list` shows them")
        conversation = Conversation(f"inst_{ULID()}", id, agent, None if job.data is UNSET else job.data)
        return Admission(job, Journal(store, conversation, listener))

    last = await store.last_submission(conversation)
    keyed = await store.last_submission(conversation, job.key) if job.key else None
    if keyed is None and job.new:
        message = f"conversation {id!r} of agent {agent!r} exists already; drop --new to continue it, or change --id"
        raise FlueError("agent_instance_exists", message, {"uid": conversation.uid})
    if keyed and keyed.input_digest != _input_digest(job):
        message = f"the key {job.key!r} was used with other input (the message, data, attachments or their names)"
        raise FlueError("invalid_request", f"{message}; use a new key")
    if keyed and keyed.outcome == "completed" and keyed.settled_seq is not None:
        (settled,) = await store.records(conversation, keyed.settled_seq, keyed.settled_seq + 1)
        assert isinstance(settled, Settled)
        listener(Logged(f"the key {job.key!r} was completed earlier, by {keyed.model}; this is that run's outcome"))
        return Admission(job, Journal(store, conversation, listener), envelope=settled.envelope)
    if keyed and keyed != last:
        message = f"the key {job.key!r} did not complete, and a later message has been sent since; use a new key"
        raise FlueError("invalid_request", message)
    resumed = keyed is not None
    return Admission(job, await Journal.open(store, conversation, last, listener, resumed=resumed), last, resumed)


def _input_digest(job: Job) -> str:
    import json

    data = None if job.data is UNSET else job.data
    return digest([job.message, json.dumps(data, sort_keys=True), job.attachments])
