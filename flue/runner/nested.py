"""`flue.run` inside a tool, callback, hook or workflow: it joins the run that is under way."""

import asyncio
import time
from contextlib import nullcontext
from typing import Any

from msgspec.structs import replace

from flue._util.text import one_line
from flue.authoring.agent import Agent
from flue.authoring.render import Delivery, Inputs, Limits
from flue.envelope import Envelope, Problem, Result
from flue.errors import FlueError, option
from flue.events import (
    Changed,
    Changes,
    Compacted,
    Deferred,
    Event,
    HarnessConnected,
    Listener,
    NestedFinished,
    NestedStarted,
    Opened,
    Prompted,
    Record,
    Settled,
    Submitted,
    ToolFinished,
)
from flue.runner.drivers import run_child
from flue.runner.nested_id import nested_run_id
from flue.runner.submission import Nesting, as_result, state_for_run, submit, time_limit
from flue.runtime.callbacks import typed_result
from flue.runtime.middleware.limits import Budget
from flue.runtime.options import RunInput, RunOptions
from flue.runtime.resources import Resources
from flue.runtime.run import AgentRun, Paused
from flue.runtime.scope import Scope
from flue.runtime.totals import Totals

MAX_NESTING = 10


async def run_nested(
    scope: Scope, agent: Agent, input: RunInput, options: RunOptions, listener: Listener | None = None
) -> Result[Any]:
    """Gives the nested run's result, also if it failed. Raises what ends or pauses the outer run."""
    return await _NestedRun(scope, agent, input, options, listener).run()


class _NestedRun:
    """Its records go into the outer log. With an id, or for a harness, it also has a conversation of its own."""

    def __init__(
        self, scope: Scope, agent: Agent, input: RunInput, options: RunOptions, listener: Listener | None
    ) -> None:
        outer = scope.agent_run
        self._scope = scope
        self._outer = outer
        self._run = outer.run
        self._agent = agent
        self._input = input
        self._listener = listener
        self._id = nested_run_id(scope, agent, input, options)
        # A workflow has no model of its own, so the caller's choice is for the agents that it runs.
        model = options.model or (outer.model_override if outer.agent.is_workflow else None)
        self._options = replace(
            outer.run.options,
            model=model,
            thinking=options.thinking or outer.thinking,
            keep_model=False,
            stand_in=outer.run.options.stand_in or options.stand_in,
            limits=options.limits,
            earlier_attempts=0,
            result=options.result,
            typed=True,
            policy=options.policy,
            resources={**options.resources, **outer.resources.replacements},
            harness_session=None,
            watchdog=nullcontext,
        )

    async def run(self) -> Result[Any]:
        run = self._run
        run.raise_if_failed()
        if self._outer.depth >= MAX_NESTING:
            message = f"runs are nested {MAX_NESTING} deep at {self._agent.name!r}; check that it does not call itself"
            raise run.fail(FlueError("limit_exceeded", f"{message} without end"))
        stored = run.conversation.finished_runs.get(self._id)
        if stored and stored.error:
            if run.was_paused:  # the code must take the same path as before, to get back to its pending call
                return as_result(stored, None, [])
            stored = None

        child = None if self._input.id or self._input.uid else self._make_child()
        if child and not child.spec.harness:
            result = await self._in_outer_conversation(child, stored)
        else:
            result = await self._in_own_conversation(is_finished=stored is not None)
        run.raise_if_failed()
        return result

    def _make_child(self) -> AgentRun:
        conversation = self._run.conversation
        input = self._input
        state = state_for_run(conversation.values.states[self._id], lambda event: child.emit(event), self._id)
        delivery = Delivery(input.message, input.attachments, conversation.row.id)
        child: AgentRun = AgentRun(
            self._run,
            self._agent,
            Inputs(delivery, state, input.data_or_none),
            conversation.history_of(self._id),
            parent=self._outer,
            id=self._id,
            model=self._options.model,
            result=self._options.result,
        )
        return child

    def _join(self, child: AgentRun) -> Limits:
        """Put the child under the outer rules and its own. Gives its own limits."""
        limits = self._options.limits.over(child.spec.limits or Limits())
        child.can_wait = self._outer.can_wait and self._scope.resumable
        child.policies = (*self._outer.policies, self._options.policy)
        child.inner_middleware = (Budget(limits, whose="the nested run's"), *self._outer.inner_middleware)
        child.resources = Resources(self._options.resources)
        child.stand_in = self._options.stand_in
        child.thinking = self._options.thinking
        child.started_by_hook_of = self._scope.hook_of
        return limits

    async def _in_outer_conversation(self, child: AgentRun, envelope: Envelope | None) -> Result[Any]:
        """`envelope` is the outcome that an earlier submission stored, if there is one."""
        if envelope is None:
            await self._record_start()
            envelope = await self._drive(child)
            await self._record(NestedFinished(self._id, envelope))
        return as_result(envelope, typed_result(child), child.history.progress.calls)

    async def _drive(self, child: AgentRun) -> Envelope:
        timeout = self._join(child).timeout
        totals = Totals(time.time())
        child.totals = (*child.totals, totals)
        if self._listener:
            child.listeners = (*child.listeners, self._listener)
        problem = None
        advice = f"raise its {option('timeout')}"
        try:
            async with time_limit(timeout, "the nested run", advice, self._options) if timeout else nullcontext():
                if child.history.request is None:  # else an earlier attempt has stored the message
                    await child.record(Prompted(self._input.user_message()))
                await run_child(child)
        except Exception as error:
            problem = Problem.of(error)
        conversation = self._run.conversation
        envelope = totals.envelope(
            time.time(),
            problem,
            child.history.progress.reply,
            child.history.progress.result,
            id=conversation.row.id,
            agent=self._agent.name,
            submission_id=conversation.submission_id,
            uid=conversation.row.uid,
            created=False,
        )
        if self._listener:
            self._listener(Settled(envelope))
        return envelope

    async def _in_own_conversation(self, *, is_finished: bool) -> Result[Any]:
        """A run that an earlier submission finished is submitted again too, and its key gives the stored outcome."""
        run = self._run
        key = self._automatic_key()
        input = self._input
        if not (input.id or input.uid):  # a harness's session belongs to one conversation
            input = replace(input, id=key)
        self._refuse_own_conversation(input)
        if self._scope.resumable and not (input.key or input.decides):
            input = replace(input, key=key, key_is_automatic=True)
        if not is_finished:
            await self._record_start(key)

        nesting = Nesting(self._outer, self._join_conversation)
        store = run.conversation.store
        envelope = await submit(run.services, store, self._agent, input, self._options, self._forward, nesting)
        if envelope.outcome == "aborted":
            raise asyncio.CancelledError
        if envelope.pending and envelope.error and envelope.error.type == "approval_unavailable" and not run.failure:
            raise Paused
        if not is_finished:
            await self._record(NestedFinished(self._id, _summary(envelope)))
        return envelope if isinstance(envelope, Result) else as_result(envelope, None, [])

    def _automatic_key(self) -> str:
        """The log remembers the key, so that a fork of the outer conversation does not do the work again."""
        conversation = self._run.conversation
        earlier = conversation.started_runs.get(self._id)
        return earlier.key if earlier and earlier.key else f"{conversation.row.uid}-{self._id}"

    def _refuse_own_conversation(self, input: RunInput) -> None:
        run = self._run
        while True:
            row = run.conversation.row
            if row.agent == self._agent.name and (row.id == input.id or row.uid == input.uid):
                message = f"conversation {row.id!r} is the one under way, so a nested run would wait for it for ever"
                raise FlueError("usage_error", f"{message}; give another id=, or none")
            if not run.outer:
                return
            run = run.outer

    def _join_conversation(self, child: AgentRun) -> None:
        self._join(child)
        # The outer totals and listeners get the copies that `_mirror` makes, and must not get each record twice.
        child.totals = ()
        child.listeners = ()
        child.run.conversation.mirror = self._mirror
        child.run.conversation.outer = self._run.conversation

    async def _mirror(self, record: Record) -> None:
        """Copy a record to the outer log, without the state, which belongs to the nested conversation."""
        if self._listener:
            self._listener(record)
        if isinstance(record, HarnessConnected):  # the outer conversation does not live in that harness
            return
        if isinstance(record, ToolFinished | Changed) and record.changes:
            record = replace(record, changes=Changes(data=record.changes.data))
        elif isinstance(record, Deferred):
            record = replace(record, settings=self._run.options.settings())
        elif isinstance(record, Compacted):
            record = Compacted([], at=record.at, parent=record.parent)
        await self._outer.record(replace(record, parent=record.parent or self._id))

    def _forward(self, event: Event) -> None:
        """Show an event that is not mirrored."""
        if self._listener:
            self._listener(event)
        if not isinstance(event, Submitted | Opened | Settled):
            self._outer.emit(replace(event, parent=event.parent or self._id))

    async def _record_start(self, key: str | None = None) -> None:
        await self._record(NestedStarted(self._id, self._agent.name, one_line(self._input.message, 200), key))

    async def _record(self, record: Record) -> None:
        await self._outer.record(replace(record, parent=self._scope.parent))


def _summary(envelope: Envelope) -> Envelope:
    """What the outer log keeps of a run with a conversation of its own."""
    return Envelope(
        id=envelope.id,
        agent=envelope.agent,
        outcome=envelope.outcome,
        error=envelope.error,
        message=envelope.message,
        usage=envelope.usage,
    )
