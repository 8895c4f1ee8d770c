"""Whether an input may enter its conversation, and storing it there."""

from collections.abc import Callable
from functools import partial

from msgspec import UNSET, Struct
from msgspec.structs import replace
from ulid import ULID

from flue._util.text import canonical_json
from flue.authoring.render import Delivery
from flue.errors import PROCESS_DIED, FlueError, option
from flue.events import Listener, Settled, Submitted
from flue.messages import Text, ToolCall, UserMessage
from flue.runner.keys import Terms, asks_for_real_model, check_terms, input_digest, was_dry_run
from flue.runtime.conversation import Conversation
from flue.runtime.options import RunInput
from flue.runtime.recovery import delivery_of
from flue.store.store import Conversation as ConversationRow
from flue.store.store import Store, Submission

Pending = dict[str, ToolCall]
AskedTerms = Callable[[Conversation, str], Terms]
"""Gives the terms of the current input, for a conversation in some earlier state and the model that it used."""


class Admission(Struct, frozen=True):
    """An input that may run. Nothing has been stored yet."""

    input: RunInput
    conversation: Conversation
    last: Submission | None = None
    continues: bool = False
    """It takes up the last submission, so its message is there already."""
    replaces: bool = False
    """It takes the place of the last message, which was a dry run of the same key."""
    decisions: dict[str, ToolCall | None] = {}
    completed: Settled | None = None
    """Its key has completed, with this outcome."""

    @property
    def delivery(self) -> Delivery:
        input = self.input
        id = self.conversation.row.id
        if not input.message and self.conversation.submitted:
            return delivery_of(self.conversation.submitted, id)
        return Delivery(input.message, input.attachments, id)

    async def admit(self, submission_id: str, model: str, terms: Terms, *, nested: bool) -> None:
        input = self.input
        conversation = self.conversation
        if self.last and self.last.outcome is None:  # we hold the lock, so its owner is dead
            await conversation.settle(Settled(conversation.envelope(FlueError("submission_interrupted", PROCESS_DIED))))
        if input.private:
            from flue.privacy import Concealer, conceal_record

            conversation.conceal = partial(conceal_record, concealer=Concealer(input.message))
            message = UserMessage((Text(f"[a task of {len(input.message)} characters, not kept]"),))
        else:
            message = UserMessage((Text(input.message), *(attachment.part() for attachment in input.attachments)))
        names = tuple(attachment.name for attachment in input.attachments)
        record = Submitted(submission_id) if self.continues else Submitted(submission_id, message, names, self.replaces)

        digest = input.key and input_digest(input)
        submission = Submission(submission_id, model, input.key, digest)
        terms_text = terms.encode() if input.key else None
        batch_key = input.batch_key
        if input.decides and self.last:  # a repeat of the first command must find the outcome under its key
            submission = Submission(submission_id, model, self.last.key, self.last.input_digest)
            terms_text = self.last.terms
            batch_key = self.last.batch_key
        await conversation.admit(replace(submission, terms=terms_text, batch_key=batch_key, nested=nested), record)


async def pending_now(store: Store, agent: str, id: str) -> Pending:
    """Read before waiting for the lock, so that nobody approves a call that came up after they had looked."""
    if not (row := await store.find(agent, id)):
        return {}
    conversation = Conversation(store, row, lambda event: None)
    conversation.load(await store.records(row, row.checkpoint))
    return {id: record.call for id, record in conversation.totals.pending.items()}


async def examine(
    store: Store, agent: str, id: str, input: RunInput, listener: Listener, asked: AskedTerms, seen: Pending
) -> Admission:
    """The caller holds the conversation's lock. `seen` is what was pending before it did."""
    row = await store.find(agent, id)
    if row and input.batch_key is not None:
        row = await _without_dry_lines(store, row, input, asked)
    _check_identity(row, agent, id, input)
    if row is None:
        row = ConversationRow(f"inst_{ULID()}", id, agent, None if input.data is UNSET else input.data)
        return Admission(input, Conversation(store, row, listener))

    last = await store.last_submission(row)
    keyed = await store.last_submission(row, input.key) if input.key else None
    if keyed is None and input.new:
        message = f"conversation {id!r} of agent {agent!r} exists already"
        advice = f"drop {option('new')} to continue it, or change {option('id')}"
        raise FlueError("agent_instance_exists", f"{message}; {advice}", {"uid": row.uid})
    if keyed and input.message and keyed.input_digest != input_digest(input):
        message = f"the key {input.key!r} was used with other input (the message, data, attachments or their names)"
        raise FlueError("invalid_request", f"{message}; use a new key")

    if input.decides and not (keyed and keyed.outcome == "completed"):
        conversation = await Conversation.open(store, row, last, listener, continuing=True)
        if input.key and keyed != last:
            raise FlueError("invalid_request", f"the last run of conversation {id!r} has another key; drop the key")
        return Admission(input, conversation, last, continues=True, decisions=_decisions(conversation, input, seen))

    replaces = False
    if keyed:
        settled = await _outcome_of(store, row, keyed)
        is_dry_run = was_dry_run(keyed, settled.envelope if settled else None)
        is_completed = keyed.outcome == "completed"
        if is_dry_run or is_completed:
            terms = asked(await _before_message(store, row, keyed), keyed.model)
            if is_dry_run and asks_for_real_model(terms, keyed) and not input.decides:
                replaces = keyed == last
                keyed = None
            elif is_completed:
                check_terms(keyed, terms, is_dry_run=is_dry_run)
                return Admission(input, Conversation(store, row, listener), keyed, completed=settled)
    if keyed and keyed != last:
        message = f"the key {input.key!r} did not complete, and a later message has been sent since; use a new key"
        raise FlueError("invalid_request", message)

    conversation = await Conversation.open(store, row, last, listener, continuing=keyed is not None or replaces)
    if keyed and conversation.history.request is not None:  # else a start callback withdrew the message
        return Admission(input, conversation, last, continues=True)
    rejected: dict[str, ToolCall | None] = dict.fromkeys(conversation.totals.pending)
    return Admission(input, conversation, last, replaces=replaces, decisions=rejected)


async def _without_dry_lines(
    store: Store, row: ConversationRow, input: RunInput, asked: AskedTerms
) -> ConversationRow | None:
    """Before a real batch's line, remove the lines that dry runs of batches have left at the conversation's end."""
    first_dry = None
    submission = await store.last_submission(row)
    while submission and submission.batch_key is not None:
        settled = await _outcome_of(store, row, submission)
        if not was_dry_run(submission, settled.envelope if settled else None):
            break
        first_dry = submission
        submission = await store.submission_before(row, submission)
    if first_dry is None:
        return row
    data = row.data if first_dry.seq or input.data is UNSET else input.data
    before = await _before_message(store, replace(row, data=data), first_dry)
    if not asks_for_real_model(asked(before, first_dry.model), first_dry):
        return row
    await store.discard_from(row, first_dry)
    return await store.find(row.agent, row.id)


def _check_identity(row: ConversationRow | None, agent: str, id: str, input: RunInput) -> None:
    if input.uid is not None and (not row or row.uid != input.uid):
        message = f"agent {agent!r} has no conversation {id!r} with the uid {input.uid!r}"
        raise FlueError("agent_instance_not_found", f"{message}; check it, or drop {option('uid')}")
    if row is None and (input.must_exist or input.decides):
        raise FlueError("agent_instance_not_found", f"there is no conversation {id!r}; `flue list` shows them")
    must_match = input.data_must_match and input.data is not UNSET
    if row and must_match and canonical_json(input.data) != canonical_json(row.data):
        message = (
            f"conversation {id!r} exists with other data, which cannot be changed; use a new id, or leave data out"
        )
        raise FlueError("invalid_request", message)


def _decisions(conversation: Conversation, input: RunInput, seen: Pending) -> dict[str, ToolCall | None]:
    now = {id: record.call for id, record in conversation.totals.pending.items()}
    pending = {id: call for id, call in now.items() if seen.get(id) == call}
    where = f"conversation {conversation.row.id!r}"
    if not pending:
        reason = "another run has decided on its calls meanwhile" if seen else "`flue show` says how it ended"
        raise FlueError("invalid_request", f"nothing is pending in {where}; {reason}")
    if unknown := [id for id in (*input.approve, *input.reject) if id != "all" and id not in pending]:
        message = f"no call with the id {unknown[0]!r} is pending in {where}. The pending calls: {', '.join(pending)}"
        raise FlueError("invalid_request", message)
    if both := set(input.approve) & set(input.reject):
        raise FlueError("usage_error", f"{min(both)!r} is both approved and rejected; choose one")
    decisions: dict[str, ToolCall | None] = {}
    for id, call in pending.items():  # a call that is named wins over `all`
        if id in input.approve or ("all" in input.approve and id not in input.reject):
            decisions[id] = call
        elif id in input.reject or "all" in input.reject:
            decisions[id] = None
    return decisions


async def _outcome_of(store: Store, row: ConversationRow, submission: Submission) -> Settled | None:
    if submission.settled_seq is None:
        return None
    (settled,) = await store.records(row, submission.settled_seq, submission.settled_seq + 1)
    assert isinstance(settled, Settled)
    return settled


async def _before_message(store: Store, row: ConversationRow, submission: Submission) -> Conversation:
    """The conversation as it was when the submission's message arrived."""
    conversation = Conversation(store, row, lambda event: None)
    if submission.seq:
        records = await store.records(row, 0, submission.seq + 1)
        start = max(seq for seq, record in enumerate(records) if isinstance(record, Submitted) and record.message)
        conversation.load(records[:start])
    return conversation
