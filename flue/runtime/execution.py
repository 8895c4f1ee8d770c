"""A run from end to end. Whatever happens, it gives exactly one envelope."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

from msgspec import UNSET
from msgspec.structs import replace
from ulid import ULID

from flue._util.concurrency import call_on, uninterrupted
from flue._util.text import fix_surrogates
from flue.authoring.agent import Agent
from flue.authoring.model_choice import ModelChoice
from flue.authoring.render import Delivery, Inputs, render
from flue.authoring.state import State
from flue.envelope import Envelope
from flue.errors import FlueError
from flue.events import Listener, Opened, Settled, Waiting
from flue.inputs import DEFAULT_TIMEOUT
from flue.runtime.admission import Admission, examine
from flue.runtime.equipment import equip
from flue.runtime.hindsight import typed_again
from flue.runtime.job import Job, Setup
from flue.runtime.loop import converse
from flue.runtime.run import DRY_RUN, Run, Strand
from flue.store.store import Store

Work = Callable[[], Awaitable[None]]


async def execute(agent: Agent, job: Job, setup: Setup, store: Store, listener: Listener) -> Envelope:
    """Run `job`. Failures, and a cancel too, come back as the envelope, which is also the last event."""
    envelope = None
    try:
        async with AsyncExitStack() as stack:
            id = job.id or (await _id_of(store, agent, job.uid) if job.uid else str(ULID()))
            await stack.enter_async_context(store.own(agent.name, id, setup.timeout, lambda: listener(Waiting(id))))
            admission = await examine(store, agent.name, id, job, listener)
            if envelope := admission.envelope:
                typed = UNSET
            else:
                envelope, typed = await _run(agent, admission, setup, stack)
            if setup.typed and envelope.result is not UNSET:
                if typed is UNSET:  # an earlier run handed it over
                    typed = await typed_again(agent, _inputs(admission), admission.journal, envelope, setup.result)
                envelope = replace(envelope, result=typed)
    except (Exception, asyncio.CancelledError) as error:
        # Once the outcome is stored, trouble in cleaning up does not change it.
        envelope = envelope or Envelope.unadmitted(error, job.id)
    assert envelope is not None
    listener(Settled(envelope))
    return envelope


async def _id_of(store: Store, agent: Agent, uid: str) -> str:
    if (id := await store.id_of(agent.name, uid)) is None:
        message = f"agent {agent.name!r} has no conversation with the uid {uid!r}; `flue list --json` shows them"
        raise FlueError("agent_instance_not_found", message)
    return id


async def _run(agent: Agent, admission: Admission, setup: Setup, stack: AsyncExitStack) -> tuple[Envelope, Any]:
    """Gives the envelope, and the result as its type."""
    journal, conversation = admission.journal, admission.journal.conversation
    async with _within(setup, setup.start_seconds, "starting the agent and its servers", "raise --timeout"):
        strand, model, work = await _start(agent, admission, setup, stack)
    run = strand.run

    submission_id, created = f"sub_{ULID()}", conversation.length == 0
    await admission.admit(submission_id, fix_surrogates(model))
    timeout, location = run.limits.timeout or DEFAULT_TIMEOUT, journal.store.location
    failure: BaseException | None = None
    try:
        async with _within(setup, timeout, "the run", "raise --timeout, or continue the conversation with --id"):
            journal.emit(
                Opened(agent.name, conversation.id, conversation.uid, submission_id, created, model, location, timeout)
            )
            await work()
            run.check()
    except (Exception, asyncio.CancelledError, KeyboardInterrupt) as error:
        failure = error

    run.end()
    envelope = journal.envelope(failure, time.time())
    try:
        await uninterrupted(journal.settle(envelope))
    except FlueError as error:
        if not failure:
            envelope = journal.envelope(error, time.time())
    return envelope, strand.typed_result


async def _start(agent: Agent, admission: Admission, setup: Setup, stack: AsyncExitStack) -> tuple[Strand, str, Work]:
    """Render the agent and open all that it needs. Gives its model's name, and the work to do once admitted."""
    first, journal = render(agent, _inputs(admission)), admission.journal
    run = Run(setup, journal, first.limits)
    if first.harness:
        if setup.models_only:
            message = "a harness has no model turns to script, record or replay; run it without them"
            raise FlueError("usage_error", message)
        from flue.acp.client.driver import harness_driver

        strand = Strand(run, agent, first, [])
        model, work = await stack.enter_async_context(harness_driver(strand))
        return strand, model, work
    if held := journal.tally.harness:
        message = f"conversation {journal.conversation.id!r} lives in the harness {held.id}"
        raise FlueError("resume_unsupported", f"{message}, and no model can continue it; use another --id")
    choice = first.model or ModelChoice()
    kept = admission.last.model if admission.last and setup.keep_model else None
    strand = Strand(run, agent, first, run.models(setup.model or choice.model or kept, choice.fallbacks))
    for subagent in first.subagents.values():
        if subagent.model and strand.models[0].name != DRY_RUN:
            run.models(subagent.model, ())  # a missing key is refused before anything is stored or paid for
    strand.equipment = await stack.enter_async_context(equip(strand, first))
    return strand, strand.models[0].name, lambda: converse(strand)


@asynccontextmanager
async def _within(setup: Setup, seconds: float, what: str, advice: str) -> AsyncIterator[None]:
    clock = asyncio.get_running_loop().time
    deadline = clock() + seconds
    try:
        async with asyncio.timeout_at(deadline):
            with setup.watchdog(seconds):
                yield
    except (TimeoutError, asyncio.CancelledError):  # the watchdog interrupts with a cancel
        if clock() < deadline:
            raise
        raise FlueError("submission_timeout", f"{what} took over {seconds:g} s; {advice}") from None


def _inputs(admission: Admission) -> Inputs:
    job, journal, loop = admission.job, admission.journal, asyncio.get_running_loop()
    state = State(dict(journal.tally.state))
    state.on_data = lambda event: call_on(loop, lambda: journal.emit(event))
    return Inputs(Delivery(job.message, job.attachments, journal.conversation.id), state, journal.conversation.data)
