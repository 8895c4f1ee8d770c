"""Whether an input may enter its conversation, and storing it there."""

from collections.abc import Callable
from functools import partial

from msgspec import UNSET, Struct
from msgspec.structs import replace
from ulid import ULID

from flue._util.text import canonical_json
from flue.authoring.render import Delivery
from flue.errors import PROCESS_DIED, FlueError, option
from flue.events import Listener, Logged, RunSettings, Settled, Submitted
from flue.messages import Text, ToolCall, UserMessage
from flue.runner.keys import (
    OTHER_INSTRUCTIONS,
    Terms,
    check_terms,
    has_other_instructions,
    input_digest,
    stored_terms,
    was_dry_run,
)
from flue.runtime.conversation import Conversation
from flue.runtime.options import RunInput
from flue.runtime.recovery import delivery_of
from flue.runtime.run import DRY_RUN, Decisions
from flue.store.store import Conversation as ConversationRow
from flue.store.store import Store, Submission

PendingCalls = dict[str, ToolCall]
TermsFor = Callable[[Conversation, Delivery, str], Terms]
"""Gives the terms that this run asks for, given a conversation, a message, and the model that was last used."""


class AlreadyCompleted(Struct, frozen=True):
    """The input's key has completed, so nothing runs."""

    row: ConversationRow
    submission: Submission
    settled: Settled


class Admission(Struct, frozen=True):
    """An input that may run. Nothing has been stored yet."""

    input: RunInput
    conversation: Conversation
    last: Submission | None = None
    continues: bool = False
    """Whether it goes on with the last submission, whose message is stored already."""
    replaces: bool = False
    """Whether it takes the place of the last message, which was a dry run of the same key."""
    decisions: Decisions = {}
    terms: Terms | None = None
    """What a continued key is bound to. The agent's present render may differ, because the state has moved on."""

    @property
    def delivery(self) -> Delivery:
        return _delivery(self.input, self.conversation)

    async def admit(self, submission_id: str, model: str, terms: Terms, *, nested: bool) -> None:
        """Store the submission. `terms` are those of the agent's present render."""
        input = self.input
        conversation = self.conversation
        if self.last and self.last.outcome is None:  # we hold the lock, so the process that ran it is dead
            await conversation.settle(Settled(conversation.envelope(FlueError("submission_interrupted", PROCESS_DIED))))
        if input.private:
            from flue.privacy import Concealer, conceal_record

            conversation.conceal = partial(conceal_record, concealer=Concealer(input.message))

        if input.decides and self.last:  # a repeat of the command that paused must find the outcome under its key
            submission = Submission(
                submission_id, model, self.last.key, self.last.input_digest, batch_key=self.last.batch_key
            )
        else:
            digest = input_digest(input) if input.key else None
            submission = Submission(submission_id, model, input.key, digest, batch_key=input.batch_key)
        encoded_terms = (self.terms or terms).encode() if submission.key else None
        await conversation.admit(replace(submission, terms=encoded_terms, nested=nested), self._record(submission_id))

    def _record(self, submission_id: str) -> Submitted:
        input = self.input
        if self.continues:
            return Submitted(submission_id)
        if input.private:
            message = UserMessage((Text(f"[a task of {len(input.message)} characters, not kept]"),))
        else:
            message = input.user_message()
        names = tuple(attachment.name for attachment in input.attachments)
        return Submitted(submission_id, message, names, self.replaces)


class Examiner:
    """Decides what an input means for its conversation: a new message, a repeat of a key, or a decision on calls."""

    def __init__(
        self, store: Store, agent: str, id: str, input: RunInput, listener: Listener, terms_for: TermsFor
    ) -> None:
        self._store = store
        self._agent = agent
        self._id = id
        self._input = input
        self._listener = listener
        self._terms_for = terms_for
        self._pending_at_start: PendingCalls = {}

    async def note_pending_calls(self) -> RunSettings:
        """Call this before waiting for the lock, so that nobody approves a call that came up after they looked.

        Gives the settings of the run that left the latest of them.
        """
        if not (row := await self._store.find(self._agent, self._id)):
            return RunSettings()
        conversation = Conversation(self._store, row)
        conversation.load(await self._store.records(row, row.checkpoint))
        self._pending_at_start = _pending_in(conversation)
        pending = conversation.totals.pending.values()
        return max(pending, key=lambda record: record.at).settings if pending else RunSettings()

    async def examine(self) -> Admission | AlreadyCompleted:
        """Raises `FlueError` if the input is refused. The caller holds the conversation's lock."""
        input = self._input
        row = await self._store.find(self._agent, self._id)
        if row and input.batch_key is not None:
            row = await self._without_dry_lines(row)
        _check_identity(row, self._agent, self._id, input)
        if row is None:
            row = ConversationRow(f"inst_{ULID()}", self._id, self._agent, input.data_or_none)
            return Admission(input, Conversation(self._store, row, self._listener))

        last = await self._store.last_submission(row)
        keyed = await self._store.last_submission(row, input.key) if input.key else None
        if keyed:
            return await self._repeat(row, keyed, last)
        if input.new:
            message = f"conversation {self._id!r} of agent {self._agent!r} exists already"
            advice = f"drop {option('new')} to continue it, or change {option('id')}"
            raise FlueError("agent_instance_exists", f"{message}; {advice}", {"uid": row.uid})
        if input.decides and input.key:
            raise FlueError("invalid_request", f"no run of conversation {self._id!r} has that key; drop the key")
        if input.decides:
            return await self._decision(row, last)
        return await self._new_message(row, last)

    async def _new_message(self, row: ConversationRow, last: Submission | None, *, replaces: bool = False) -> Admission:
        conversation = await Conversation.open(self._store, row, last, self._listener, whole_log=replaces)
        rejected: Decisions = dict.fromkeys(conversation.totals.pending)
        return Admission(self._input, conversation, last, replaces=replaces, decisions=rejected)

    async def _repeat(
        self, row: ConversationRow, keyed: Submission, last: Submission | None
    ) -> Admission | AlreadyCompleted:
        """The input's key has been used before. `keyed` is its latest submission."""
        input = self._input
        if input.message and keyed.input_digest != input_digest(input):
            message = f"the key {input.key!r} was used with other input (the message, data, attachments or their names)"
            raise FlueError("invalid_request", f"{message}; use a new key")
        settled = await self._outcome_of(row, keyed)
        is_completed = settled is not None and keyed.outcome == "completed"
        if settled and is_completed and input.key_is_automatic:
            return AlreadyCompleted(row, keyed, settled)

        terms = await self._terms_at(row, keyed)
        if was_dry_run(keyed, settled) and terms.model != DRY_RUN and not (input.decides or input.key_is_automatic):
            await self._refuse_if_begun_for_real(row, keyed)
            return await self._new_message(row, last, replaces=keyed == last)
        if settled and is_completed:
            check_terms(keyed, terms, any_model=input.keep_completed)
            if has_other_instructions(keyed, terms):
                self._listener(Logged(OTHER_INSTRUCTIONS))
            return AlreadyCompleted(row, keyed, settled)
        if keyed != last:
            message = f"the key {input.key!r} did not complete, and a later message has been sent since; use a new key"
            raise FlueError("invalid_request", message)
        if input.decides:
            return await self._decision(row, last)
        conversation = await Conversation.open(self._store, row, last, self._listener, whole_log=True)
        was_withdrawn = conversation.history.request is None  # a start callback raised Stop
        return Admission(input, conversation, last, continues=not was_withdrawn, terms=terms)

    async def _refuse_if_begun_for_real(self, row: ConversationRow, dry_run: Submission) -> None:
        """Starting such a key anew would repeat the real model's tool calls."""
        earlier = await self._store.submission_before(row, dry_run)
        while earlier and earlier.key == dry_run.key:
            if not was_dry_run(earlier, await self._outcome_of(row, earlier)):
                message = f"the key {dry_run.key!r} was begun by {earlier.model} and continued by a dry run"
                raise FlueError("invalid_request", f"{message}; see what was done with `flue show`, and use a new key")
            earlier = await self._store.submission_before(row, earlier)

    async def _decision(self, row: ConversationRow, last: Submission | None) -> Admission:
        conversation = await Conversation.open(self._store, row, last, self._listener, whole_log=True)
        decisions = _decisions(conversation, self._input, self._pending_at_start)
        terms = None
        if last and (paused_terms := stored_terms(last)):
            terms = replace(await self._terms_at(row, last), instructions=paused_terms.instructions)
            # The command that paused is the one that will be repeated, so the key stays bound to its model.
            if DRY_RUN not in (terms.model, paused_terms.model):
                terms = replace(terms, model=paused_terms.model)
        return Admission(self._input, conversation, last, continues=True, decisions=decisions, terms=terms)

    async def _without_dry_lines(self, row: ConversationRow) -> ConversationRow | None:
        """Before a real batch's line, remove the lines that dry runs of batches have left at the conversation's end."""
        store = self._store
        first_dry = None
        submission = await store.last_submission(row)
        while submission and submission.batch_key is not None:
            if not was_dry_run(submission, await self._outcome_of(row, submission)):
                break
            if await self._brought_message(row, submission):  # or it may continue a real model's work, which must stay
                first_dry = submission
            submission = await store.submission_before(row, submission)
        if first_dry is None:
            return row
        brings_data = first_dry.seq == 0 and self._input.data is not UNSET
        terms = await self._terms_at(replace(row, data=self._input.data) if brings_data else row, first_dry)
        if terms.model == DRY_RUN:
            return row
        await store.discard_from(row, first_dry)
        return await store.find(row.agent, row.id)

    async def _brought_message(self, row: ConversationRow, submission: Submission) -> bool:
        (submitted,) = await self._store.records(row, submission.seq, submission.seq + 1)
        return isinstance(submitted, Submitted) and submitted.message is not None

    async def _terms_at(self, row: ConversationRow, submission: Submission) -> Terms:
        """The terms that this run would have asked for when the submission's message arrived."""
        earlier = await conversation_at(self._store, row, submission)
        return self._terms_for(earlier, _delivery(self._input, earlier), submission.model)

    async def _outcome_of(self, row: ConversationRow, submission: Submission) -> Settled | None:
        if submission.settled_seq is None:
            return None
        (settled,) = await self._store.records(row, submission.settled_seq, submission.settled_seq + 1)
        assert isinstance(settled, Settled)
        return settled


async def conversation_at(store: Store, row: ConversationRow, submission: Submission) -> Conversation:
    """The conversation as it was when the message that the submission worked on arrived."""
    records = await store.records(row, 0, submission.seq + 1)
    start = max(seq for seq, record in enumerate(records) if isinstance(record, Submitted) and record.message)
    earlier = Conversation(store, row)
    earlier.load(records[: start + 1])
    return earlier


def _delivery(input: RunInput, conversation: Conversation) -> Delivery:
    """A decision brings no message, so the one that it continues is being answered."""
    if not input.message and conversation.submitted:
        return delivery_of(conversation.submitted, conversation.row.id)
    return Delivery(input.message, input.attachments, conversation.row.id)


def _check_identity(row: ConversationRow | None, agent: str, id: str, input: RunInput) -> None:
    if input.uid is not None and (not row or row.uid != input.uid):
        message = f"agent {agent!r} has no conversation {id!r} with the uid {input.uid!r}"
        raise FlueError("agent_instance_not_found", f"{message}; check it, or drop {option('uid')}")
    if row is None and (input.must_exist or input.decides):
        raise FlueError("agent_instance_not_found", f"there is no conversation {id!r}; `flue list` shows them")
    must_match = input.data_must_match and input.data is not UNSET
    if row and must_match and canonical_json(input.data) != canonical_json(row.data):
        message = f"conversation {id!r} exists with other data, which cannot be changed"
        raise FlueError("invalid_request", f"{message}; use a new id, or leave data out")


def _pending_in(conversation: Conversation) -> PendingCalls:
    return {id: record.call for id, record in conversation.totals.pending.items()}


def _decisions(conversation: Conversation, input: RunInput, pending_at_start: PendingCalls) -> Decisions:
    pending = {id: call for id, call in _pending_in(conversation).items() if pending_at_start.get(id) == call}
    where = f"conversation {conversation.row.id!r}"
    if not pending:
        reason = "another run has just decided on its calls" if pending_at_start else "`flue show` says how it ended"
        raise FlueError("invalid_request", f"nothing is pending in {where}; {reason}")
    if unknown := [id for id in (*input.approve, *input.reject) if id != "all" and id not in pending]:
        message = f"no call with the id {unknown[0]!r} is pending in {where}. The pending calls: {', '.join(pending)}"
        raise FlueError("invalid_request", message)
    if both := set(input.approve) & set(input.reject):
        raise FlueError("usage_error", f"{min(both)!r} is both approved and rejected; choose one")
    decisions: Decisions = {}
    for id, call in pending.items():  # a call that is named wins over `all`
        if id in input.approve or ("all" in input.approve and id not in input.reject):
            decisions[id] = call
        elif id in input.reject or "all" in input.reject:
            decisions[id] = None
    return decisions
