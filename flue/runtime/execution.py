"""A run from end to end. Whatever happens, it gives exactly one envelope."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, suppress

from msgspec import UNSET
from msgspec.structs import replace
from ulid import ULID

from flue.authoring.agent import Agent
from flue.authoring.render import Delivery, Inputs, ModelChoice, render
from flue.authoring.shapes import Shape
from flue.authoring.state import State
from flue.concurrency import call_on, uninterrupted
from flue.envelope import Result
from flue.errors import FlueError
from flue.events import Listener, Opened, Settled, Waiting
from flue.runtime.admission import Admission, examine
from flue.runtime.equipment import equip
from flue.runtime.job import DEFAULT_LIMITS, Job, Setup
from flue.runtime.loop import converse
from flue.runtime.run import Run, Strand
from flue.store.store import Store
from flue.text import mend


async def execute(agent: Agent, job: Job, setup: Setup, store: Store, listener: Listener) -> Result:
    """Run `job`. Failures, and a cancel too, come back as the envelope, which is also the last event."""
    envelope = None
    try:
        async with AsyncExitStack() as stack:
            id = job.id or str(ULID())
            patience = setup.limits.over(DEFAULT_LIMITS).timeout or 0
            await stack.enter_async_context(store.own(agent.name, id, patience, lambda: listener(Waiting(id))))
            admission = await examine(store, agent.name, id, job, listener)
            envelope = admission.envelope or await _run(agent, admission, setup, stack)
            if setup.typed and envelope.result is not UNSET:
                envelope = _typed(envelope, setup.result or render(agent, _inputs(admission)).result)
    except (Exception, asyncio.CancelledError) as error:
        # Once the outcome is stored, trouble in cleaning up does not change it.
        envelope = envelope or Result.unadmitted(error, job.id)
    assert envelope is not None
    listener(Settled(envelope))
    return envelope


async def _run(agent: Agent, admission: Admission, setup: Setup, stack: AsyncExitStack) -> Result:
    journal, conversation = admission.journal, admission.journal.conversation
    first = render(agent, _inputs(admission))
    run = Run(setup, journal, first.limits)
    timeout = run.limits.timeout or 0
    drive: Callable[[], Awaitable[None]]
    if first.harness and setup.models_only:
        raise FlueError("usage_error", "a harness has no model turns to script, record or replay; run it without them")
    if not first.harness and (held := journal.tally.harness):
        message = f"conversation {conversation.id!r} lives in the harness {held.id}, and no model can continue it"
        raise FlueError("resume_unsupported", f"{message}; use another --id")
    if first.harness:
        from flue.runtime.harness import harness_driver

        model, drive = await stack.enter_async_context(harness_driver(Strand(run, agent, first, [])))
    else:
        choice = first.model or ModelChoice()
        kept = admission.last.model if admission.last and setup.keep_model else None
        strand = Strand(run, agent, first, run.models(setup.model or choice.model or kept, choice.fallbacks))
        strand.equipment = await stack.enter_async_context(equip(strand, first))
        model, drive = strand.models[0].name, lambda: converse(strand)

    submission_id, created = f"sub_{ULID()}", conversation.length == 0
    await admission.admit(submission_id, mend(model))
    deadline = asyncio.get_running_loop().time() + timeout
    failure: BaseException | None = None
    try:
        async with asyncio.timeout_at(deadline):
            location = journal.store.location
            journal.emit(
                Opened(agent.name, conversation.id, conversation.uid, submission_id, created, model, location, timeout)
            )
            await drive()
            run.check()
    except (Exception, asyncio.CancelledError, KeyboardInterrupt) as error:
        failure = error
        if isinstance(error, TimeoutError | asyncio.CancelledError) and asyncio.get_running_loop().time() >= deadline:
            message = f"the run took over {timeout:g} s; raise --timeout, or continue the conversation with --id"
            failure = FlueError("submission_timeout", message)

    run.end()
    envelope = journal.envelope(failure, time.time())
    try:
        await uninterrupted(journal.settle(envelope))
    except FlueError as error:
        return envelope if failure else journal.envelope(error, time.time())
    return envelope


def _inputs(admission: Admission) -> Inputs:
    job, journal, loop = admission.job, admission.journal, asyncio.get_running_loop()
    state = State(dict(journal.tally.state))
    state.on_data = lambda event: call_on(loop, lambda: journal.emit(event))
    return Inputs(Delivery(job.message, job.attachments, journal.conversation.id), state, journal.conversation.data)


def _typed(envelope: Result, shape: Shape | None) -> Result:
    with suppress(ValueError):  # a stored result may be older than its type
        return replace(envelope, result=shape.convert(envelope.result)) if shape else envelope
    return envelope
