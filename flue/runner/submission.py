"""A run from end to end. Whatever happens, it gives exactly one envelope."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

from msgspec import UNSET, Struct
from msgspec.structs import asdict, replace
from ulid import ULID

from flue._util.concurrency import call_on, uninterrupted
from flue._util.redaction import Redactor
from flue._util.text import fix_surrogates
from flue.authoring.agent import Agent
from flue.authoring.render import Delivery, Inputs, Limits, render
from flue.authoring.state import State
from flue.envelope import CallSummary, Envelope, Result, Usage
from flue.errors import FlueError, option
from flue.events import Changed, Changes, Listener, Opened, Settled, Waiting
from flue.inputs import DEFAULT_TIMEOUT
from flue.runner.admission import Admission, examine, pending_now
from flue.runner.drivers import drive, open_driver
from flue.runner.keys import Terms, terms_of
from flue.runtime.callbacks import typed_result
from flue.runtime.conversation import Conversation
from flue.runtime.middleware.limits import Budget
from flue.runtime.options import DEFAULT_LIMITS, RunInput, RunOptions
from flue.runtime.results import stored_result
from flue.runtime.run import AgentRun, Paused, Run, Services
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
    """Run `input`. Failures, and a cancel too, come back as the envelope, which is also the last event."""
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
        self.redactor = Redactor()
        self.settled: Settled | None = None

    async def run(self, stack: AsyncExitStack) -> None:
        admission = await self._lock_and_examine(stack)
        if admission.completed:
            self.settled = await self._stored_outcome(admission, admission.completed)
            return

        options = self._options
        conversation = admission.conversation
        starting = "starting the agent and its servers"
        async with time_limit(options.start_seconds, starting, f"raise {option('timeout')}", options):
            agent_run = self._agent_run(admission)
            limits = self._limit(agent_run)
            last_model = admission.last.model if admission.last else None
            terms = terms_of(agent_run.spec, options, self._services.project, last_model)
            driver = await stack.enter_async_context(open_driver(agent_run))

        row = conversation.row
        submission_id = f"sub_{ULID()}"
        timeout = limits.timeout or DEFAULT_TIMEOUT
        opened = Opened(
            row.agent, row.id, row.uid, submission_id, not row.length, driver.model, self._store.location, timeout
        )
        await admission.admit(submission_id, fix_surrogates(driver.model), terms, nested=self._nesting is not None)
        failure: BaseException | None = None
        try:
            advice = f"raise {option('timeout')}, or continue the conversation with {option('id')}"
            async with time_limit(timeout, "the run", advice, options):
                conversation.emit(replace(opened, at=time.time()))
                await self._write_initial_state(agent_run)
                await drive(agent_run, driver)
        except Paused:
            failure = agent_run.run.failure or _waiting_for_approval(conversation)
        except (Exception, asyncio.CancelledError, KeyboardInterrupt) as error:
            failure = error
        agent_run.run.ended = True
        await self._settle(agent_run, driver.model, failure)

    async def _lock_and_examine(self, stack: AsyncExitStack) -> Admission:
        store = self._store
        name = self._agent.name
        input = self._input
        id = input.id or (await self._id_of(input.uid) if input.uid else str(ULID()))
        seen = await pending_now(store, name, id) if input.decides else {}
        await stack.enter_async_context(store.own(name, id, self._options.timeout, lambda: self._listener(Waiting(id))))
        return await examine(store, name, id, input, self._listener, self._asked_terms, seen)

    async def _id_of(self, uid: str) -> str:
        name = self._agent.name
        if (id := await self._store.id_of(name, uid)) is None:
            message = f"agent {name!r} has no conversation with the uid {uid!r}; `flue list --json` shows them"
            raise FlueError("agent_instance_not_found", message)
        return id

    def _asked_terms(self, earlier: Conversation, last_model: str) -> Terms:
        delivery = Delivery(self._input.message, self._input.attachments, earlier.row.id)
        spec = render(self._agent, inputs_for(earlier, delivery))
        return terms_of(spec, self._options, self._services.project, last_model)

    def _agent_run(self, admission: Admission) -> AgentRun:
        options = self._options
        conversation = admission.conversation
        parent = self._nesting.parent if self._nesting else None
        run = Run(self._services, options, conversation, self.redactor, parent.run if parent else None)
        run.decisions.update(admission.decisions)
        run.has_key = self._input.key is not None
        run.was_paused = admission.continues and bool(conversation.totals.pending)
        inputs = inputs_for(conversation, admission.delivery)
        agent_run = AgentRun(
            run, self._agent, inputs, conversation.history, parent=parent, model=options.model, result=options.result
        )
        if options.keep_model and admission.last:
            agent_run.default_model = admission.last.model
        if (harness := conversation.totals.harness) and not agent_run.spec.harness:
            message = f"conversation {conversation.row.id!r} lives in the harness {harness.id}"
            raise FlueError(
                "resume_unsupported", f"{message}, and no model can continue it; use another {option('id')}"
            )
        return agent_run

    def _limit(self, agent_run: AgentRun) -> Limits:
        """Put the agent under its limits, and give them."""
        limits = self._options.limits.over(agent_run.spec.limits or Limits())
        if self._nesting:
            self._nesting.join(agent_run)
        else:
            limits = limits.over(DEFAULT_LIMITS)
            budget = Budget(
                limits, owner=agent_run.run, spent=self._earlier_attempts(agent_run.run.conversation, False)
            )
            agent_run.inner_middleware = (budget, *self._services.middleware)
        return limits

    def _earlier_attempts(self, conversation: Conversation, is_admitted: bool) -> list[Usage]:
        totals = conversation.totals
        usages = totals.earlier if is_admitted else [*totals.earlier, totals.usage(totals.started)]
        is_same_key = self._input.key and conversation.submitted and self._options.earlier_attempts
        return usages[::-1][: self._options.earlier_attempts] if is_same_key else []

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
        if envelope.usage and (earlier := self._earlier_attempts(conversation, True)):
            envelope = replace(envelope, usage=sum(earlier, envelope.usage))
        if self._options.typed:
            envelope = as_result(envelope, typed_result(agent_run), agent_run.history.progress.calls)
        self.settled = replace(settled, envelope=envelope)

    async def _stored_outcome(self, admission: Admission, settled: Settled) -> Settled:
        envelope = settled.envelope
        if self._input.private:
            from flue.privacy import Concealer

            envelope = replace(envelope, message=Concealer(self._input.message).restore(envelope.reply, settled.quotes))
        if self._options.typed:
            envelope = await self._stored_result(admission, envelope)
        return Settled(envelope)

    async def _stored_result(self, admission: Admission, envelope: Envelope) -> Result[Any]:
        """Make the typed result and the list of calls again, from the log up to that outcome."""
        assert admission.last and admission.last.settled_seq
        conversation = admission.conversation
        records = await self._store.records(conversation.row, 0, admission.last.settled_seq)
        progress = conversation.history.progress
        state: dict[str, Any] = {}
        for record in records:
            conversation.load([record])
            progress = conversation.history.progress
            if record.type == "answered" and record.parent is None:  # the type is that of the last turn's render
                state = dict(conversation.values.state)
        if envelope.result is UNSET:
            return as_result(envelope, None, progress.calls)
        inputs = replace(inputs_for(conversation, admission.delivery), earlier_state=state)
        schema = self._options.result or render(self._agent, inputs).result or self._agent.result_schema()
        return as_result(envelope, stored_result(progress, schema), progress.calls)


def as_result(envelope: Envelope, typed: Any, calls: list[CallSummary]) -> Result[Any]:
    fields: dict[str, Any] = asdict(envelope) | {"result": None if envelope.error else typed}
    return Result(**fields, calls=list(calls))


def inputs_for(conversation: Conversation, delivery: Delivery) -> Inputs:
    loop = asyncio.get_running_loop()
    state = State(dict(conversation.values.state))
    state.on_data = lambda event: call_on(loop, lambda: conversation.emit(event))
    return Inputs(delivery, state, conversation.row.data)


@asynccontextmanager
async def time_limit(seconds: float, what: str, advice: str, options: RunOptions) -> AsyncIterator[None]:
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
    message = (
        f"{names} needs approval and there is no terminal to ask. The call stays pending: continue this conversation"
        f" with {option('approve')} or {option('reject')}. To run it unasked, use {option('allow_tools')}"
    )
    return FlueError("approval_unavailable", message)
