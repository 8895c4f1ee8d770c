"""One run, from taking the conversation's lock to storing the outcome. It always gives exactly one envelope."""

import asyncio
import contextvars
import time
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

from msgspec import UNSET, Struct
from msgspec.structs import asdict, replace
from ulid import ULID

from flue._util.concurrency import call_on, uninterrupted
from flue._util.redaction import Redactor
from flue._util.text import digest, fix_surrogates
from flue.authoring.agent import Agent
from flue.authoring.render import AgentSpec, Delivery, Inputs, Limits, render
from flue.authoring.state import State
from flue.envelope import CallSummary, Envelope, Result, Usage
from flue.errors import FlueError, option, spelling_flags
from flue.events import Answered, Changed, Changes, Listener, Opened, Record, Settled, Waiting
from flue.inputs import DEFAULT_TIMEOUT
from flue.runner.admission import Admission, AlreadyCompleted, Examiner
from flue.runner.drivers import drive, open_driver
from flue.runner.keys import Terms, terms_of
from flue.runtime.callbacks import typed_result
from flue.runtime.conversation import Conversation
from flue.runtime.middleware.limits import Budget
from flue.runtime.options import DEFAULT_LIMITS, RunInput, RunOptions
from flue.runtime.recovery import delivery_of
from flue.runtime.results import stored_result
from flue.runtime.run import DRY_RUN, AgentRun, Driver, Paused, Run, Services
from flue.schemas.schema import Schema
from flue.store.store import Store


class Nesting(Struct, frozen=True):
    """How a nested run with a conversation of its own is tied to the run around it."""

    parent: AgentRun
    join: Callable[[AgentRun], None]
    """Puts the new agent under the outer run's rules, and its records into the outer log."""


async def submit(
    services: Services,
    store: Store,
    agent: Agent,
    input: RunInput,
    options: RunOptions,
    listener: Listener,
    nesting: Nesting | None = None,
) -> Envelope:
    """Run `input`, and give its envelope, which is also the last event. A failure or a cancel is not raised."""
    submission = _Submission(services, store, agent, input, options, listener, nesting)
    with submission.redactor.active():
        try:
            async with AsyncExitStack() as stack:
                await submission.run(stack)
        except (Exception, asyncio.CancelledError) as error:
            # Once the outcome is stored, trouble in cleaning up does not change it.
            submission.redactor.read_environment()
            submission.settled = submission.settled or Settled(Envelope.unadmitted(error, input.id))
        assert submission.settled
        listener(submission.settled)
    return submission.settled.envelope


class _Submission:
    def __init__(
        self,
        services: Services,
        store: Store,
        agent: Agent,
        input: RunInput,
        options: RunOptions,
        listener: Listener,
        nesting: Nesting | None,
    ) -> None:
        self._services = services
        self._store = store
        self._agent = agent
        self._input = input
        self._options = options
        self._listener = listener
        self._nesting = nesting
        self._earlier_attempts: list[Usage] = []
        """What the automatic attempts before this one used. It counts against the limits, and in the envelope."""
        self.redactor = Redactor()
        self.settled: Settled | None = None

    async def run(self, stack: AsyncExitStack) -> None:
        """Raises only before the input is stored. From then on, the outcome is in `settled`."""
        admission = await self._lock_and_examine(stack)
        if isinstance(admission, AlreadyCompleted):
            self.settled = Settled(await self._stored_envelope(admission))
            return

        options = self._options
        starting = "starting the agent and its servers"
        async with time_limit(options.start_seconds, starting, f"raise {option('timeout')}", options):
            agent_run = self._make_agent_run(admission)
            timeout = self._apply_limits(agent_run, admission).timeout or DEFAULT_TIMEOUT
            terms = self._terms(agent_run.spec, admission.last.model if admission.last else None)
            driver = await stack.enter_async_context(open_driver(agent_run))
        if driver.model == DRY_RUN:
            _refuse_real_pending_calls(admission, self._agent)

        is_new = admission.conversation.row.length == 0
        await admission.admit(f"sub_{ULID()}", fix_surrogates(driver.model), terms, nested=self._nesting is not None)
        failure = await self._work(agent_run, driver, timeout, is_new=is_new)
        agent_run.run.ended = True
        await self._settle(agent_run, driver.model, failure)

    async def _work(self, agent_run: AgentRun, driver: Driver, timeout: float, *, is_new: bool) -> BaseException | None:
        """Gives the error that ended the run, or None if the work was done."""
        conversation = agent_run.run.conversation
        row = conversation.row
        opened = Opened(
            agent=row.agent,
            id=row.id,
            uid=row.uid,
            submission_id=conversation.submission_id,
            created=is_new,
            model=driver.model,
            store=self._store.location,
            timeout=timeout,
        )
        advice = f"raise {option('timeout')}, or continue the conversation with {option('id')}"
        try:
            async with time_limit(timeout, "the run", advice, self._options):
                conversation.emit(opened)
                await self._write_initial_state(agent_run)
                await drive(agent_run, driver)
        except Paused:
            return agent_run.run.failure or _waiting_for_approval(conversation)
        except (Exception, asyncio.CancelledError, KeyboardInterrupt) as error:
            return error
        return None

    async def _lock_and_examine(self, stack: AsyncExitStack) -> Admission | AlreadyCompleted:
        store = self._store
        name = self._agent.name
        input = self._input
        id = input.id or (await self._id_of(input.uid) if input.uid else str(ULID()))
        examiner = Examiner(store, name, id, input, self._listener, self._terms_for)
        if input.decides:
            self._options = self._options.continuing(await examiner.note_pending_calls())
        await stack.enter_async_context(store.own(name, id, self._options.timeout, lambda: self._listener(Waiting(id))))
        return await examiner.examine()

    async def _id_of(self, uid: str) -> str:
        name = self._agent.name
        if (id := await self._store.id_of(name, uid)) is None:
            message = f"agent {name!r} has no conversation with the uid {uid!r}; `flue list --json` shows them"
            raise FlueError("agent_instance_not_found", message)
        return id

    def _terms_for(self, conversation: Conversation, delivery: Delivery, last_model: str) -> Terms:
        return self._terms(render(self._agent, _inputs_of(conversation, delivery)), last_model)

    def _terms(self, spec: AgentSpec, last_model: str | None) -> Terms:
        terms = terms_of(spec, self._options, self._services.project, last_model)
        if self._input.batch_key is not None:
            terms = replace(terms, instructions=digest(spec.instructions))
        is_inside_dry_run = self._nesting and self._nesting.parent.is_dry_run
        return replace(terms, model=DRY_RUN) if is_inside_dry_run else terms

    def _make_agent_run(self, admission: Admission) -> AgentRun:
        options = self._options
        conversation = admission.conversation
        parent = self._nesting.parent if self._nesting else None
        run = Run(self._services, options, conversation, self.redactor, parent.run if parent else None)
        run.decisions.update(admission.decisions)
        run.has_key = self._input.key is not None
        run.was_paused = admission.continues and bool(conversation.totals.pending)
        inputs = _inputs_of(conversation, admission.delivery)
        agent_run = AgentRun(
            run, self._agent, inputs, conversation.history, parent=parent, model=options.model, result=options.result
        )
        if options.keep_model and admission.last:
            agent_run.default_model = admission.last.model
        _check_can_continue(agent_run, admission)
        return agent_run

    def _apply_limits(self, agent_run: AgentRun, admission: Admission) -> Limits:
        """Put the agent under its limits, and give them."""
        limits = self._options.limits.over(agent_run.spec.limits or Limits())
        if self._nesting:
            self._nesting.join(agent_run)
            return limits
        if admission.continues and self._options.earlier_attempts:
            self._earlier_attempts = admission.conversation.totals.attempts()[-self._options.earlier_attempts :]
        limits = limits.over(DEFAULT_LIMITS)
        budget = Budget(limits, owner=agent_run.run, spent=self._earlier_attempts)
        agent_run.inner_middleware = (budget, *self._services.middleware)
        return limits

    async def _write_initial_state(self, agent_run: AgentRun) -> None:
        state = agent_run.inputs.state
        if changed := {name: value for name, value in self._input.state.items() if state.values.get(name) != value}:
            state.values.update(changed)
            state.version += 1
            await agent_run.record(Changed(Changes(changed)))

    async def _settle(self, agent_run: AgentRun, model: str, failure: BaseException | None) -> None:
        conversation = agent_run.run.conversation
        by_model = conversation.totals.by_model
        self.redactor.read_environment()
        settled = Settled(
            conversation.envelope(failure, time.time()),
            by_model=by_model if by_model.keys() - {model} else {},
            cache_breaks=agent_run.run.cache_breaks,
        )
        try:
            await uninterrupted(conversation.settle(settled))
        except FlueError as error:
            if not failure:
                settled = replace(settled, envelope=conversation.envelope(error, time.time()))
        envelope = settled.envelope
        if envelope.usage:
            envelope = replace(envelope, usage=sum(self._earlier_attempts, envelope.usage))
        if self._options.typed:
            envelope = as_result(envelope, typed_result(agent_run), agent_run.history.progress.calls)
        self.settled = replace(settled, envelope=envelope)

    async def _stored_envelope(self, completed: AlreadyCompleted) -> Envelope:
        envelope = completed.settled.envelope
        if self._input.private:
            from flue.privacy import Concealer

            reply = Concealer(self._input.message).restore(envelope.reply, completed.settled.quotes)
            envelope = replace(envelope, message=reply)
        options = self._options
        if not (options.typed or options.earlier_attempts):
            return envelope
        records = await self._store.records(completed.row, 0, completed.submission.settled_seq)
        conversation = Conversation(self._store, completed.row)
        if options.typed:
            envelope = result_from_log(conversation, records, envelope, self._agent, options.result)
        else:
            conversation.load(records)
        if options.earlier_attempts and envelope.usage:
            *earlier, _ = conversation.totals.attempts()
            envelope = replace(envelope, usage=sum(earlier[-options.earlier_attempts :], envelope.usage))
        return envelope


def result_from_log(
    conversation: Conversation, records: Iterable[Record], envelope: Envelope, agent: Agent, schema: Schema | None
) -> Result[Any]:
    """Make a finished run's typed result and list of calls again. `records` are loaded into the empty conversation."""
    state_at_last_turn: dict[str, Any] = {}  # the result has the type that the last turn's render asked for
    for record in records:
        conversation.load([record])
        if isinstance(record, Answered) and record.parent is None:
            state_at_last_turn = dict(conversation.values.state)
    progress = conversation.history.progress
    if envelope.result is UNSET:
        return as_result(envelope, None, progress.calls)
    assert conversation.submitted
    delivery = delivery_of(conversation.submitted, conversation.row.id)
    inputs = Inputs(delivery, State(state_at_last_turn), conversation.row.data)
    schema = schema or render(agent, inputs).result or agent.result_schema()
    return as_result(envelope, stored_result(envelope.result, progress, schema), progress.calls)


def _check_can_continue(agent_run: AgentRun, admission: Admission) -> None:
    conversation = admission.conversation
    where = f"conversation {conversation.row.id!r}"
    if (harness := conversation.totals.harness) and not agent_run.spec.harness:
        message = f"{where} lives in the harness {harness.id}, and no model can continue it"
        raise FlueError("resume_unsupported", f"{message}; use another {option('id')}")
    was_dry_run = admission.last and admission.last.model == DRY_RUN
    if admission.input.decides and agent_run.agent.is_workflow and was_dry_run and not agent_run.is_dry_run:
        message = f"the workflow in {where} was a dry run, whose replies a real run must not build on"
        raise FlueError("invalid_request", f"{message}; set {option('model')} to {DRY_RUN}, or send the message again")


def _refuse_real_pending_calls(admission: Admission, agent: Agent) -> None:
    """A dry run would run those calls for real, and then end the real model's work with an echo."""
    totals = admission.conversation.totals
    if not (admission.continues and admission.last and totals.pending):
        return
    models = [totals.model] if agent.is_workflow else [admission.last.model, totals.model]
    if real := next((model for model in models if model not in (DRY_RUN, None)), None):
        message = f"the calls that wait in conversation {admission.conversation.row.id!r} were made by {real}"
        advice = f"a dry run cannot decide on them. Set {option('model')} to a real model"
        raise FlueError("invalid_request", f"{message}, and {advice}")


def as_result(envelope: Envelope, typed: Any, calls: list[CallSummary]) -> Result[Any]:
    fields: dict[str, Any] = asdict(envelope) | {"result": None if envelope.error else typed}
    return Result(**fields, calls=list(calls))


def _inputs_of(conversation: Conversation, delivery: Delivery) -> Inputs:
    return Inputs(delivery, state_for_run(conversation.values.state, conversation.emit), conversation.row.data)


def state_for_run(values: dict[str, Any], emit: Listener, owner: str | None = None) -> State:
    """A state whose data writers show their values from any thread, with the run's secrets masked."""
    loop = asyncio.get_running_loop()
    context = contextvars.copy_context()
    state = State(dict(values), owner)
    state.on_data = lambda event: call_on(loop, lambda: context.run(emit, event))
    return state


@asynccontextmanager
async def time_limit(seconds: float, what: str, advice: str, options: RunOptions) -> AsyncIterator[None]:
    """Fail with "`what` took over N s; `advice`" if the block takes longer than `seconds`."""
    clock = asyncio.get_running_loop().time
    deadline = clock() + seconds
    try:
        async with asyncio.timeout_at(deadline):
            with options.watchdog(seconds):
                yield
    except (TimeoutError, asyncio.CancelledError):  # the watchdog interrupts with a cancel
        if clock() < deadline:
            raise
        raise FlueError("submission_timeout", f"{what} took over {seconds:g} s; {advice}") from None


def _waiting_for_approval(conversation: Conversation) -> FlueError:
    names = ", ".join(dict.fromkeys(record.call.name for record in conversation.totals.pending.values()))
    if conversation.store.location == ":memory:" and spelling_flags.get():
        advice = "Nothing is stored, so the call cannot be approved later"
    else:
        advice = f"The call stays pending: continue this conversation with {option('approve')} or {option('reject')}"
    message = f"{names} needs approval and there is no terminal to ask. {advice}"
    return FlueError("approval_unavailable", f"{message}. To run it without approval, use {option('allow_tools')}")
