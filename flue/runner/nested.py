"""`flue.run` inside a tool, callback, hook or workflow: it joins the run that is under way."""

import asyncio
import time
from contextlib import nullcontext
from typing import Any

from msgspec import UNSET
from msgspec.structs import replace

from flue._util.concurrency import call_on
from flue._util.text import digest, one_line
from flue.authoring.agent import Agent
from flue.authoring.render import Delivery, Inputs, Limits
from flue.authoring.state import State
from flue.envelope import Envelope, Problem, Result
from flue.errors import FlueError, option
from flue.events import (
    Changed,
    Changes,
    Compacted,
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
from flue.messages import Text, UserMessage
from flue.runner.drivers import run_child
from flue.runner.submission import Nesting, as_result, submit, time_limit
from flue.runtime.callbacks import typed_result
from flue.runtime.middleware.limits import Budget
from flue.runtime.options import RunInput, RunOptions
from flue.runtime.resources import Resources
from flue.runtime.run import AgentRun, Paused
from flue.runtime.scope import Scope, current_step
from flue.runtime.totals import Totals

MAX_NESTING = 10


async def run_nested(
    scope: Scope, agent: Agent, input: RunInput, options: RunOptions, listener: Listener | None = None
) -> Result[Any]:
    """Gives the nested run's result, also if it failed. Raises what ends or pauses the outer run."""
    return await _NestedRun(scope, agent, input, options, listener).run()


class _NestedRun:
    def __init__(
        self, scope: Scope, agent: Agent, input: RunInput, options: RunOptions, listener: Listener | None
    ) -> None:
        self._scope = scope
        self._outer = outer = scope.agent_run
        self._run = outer.run
        self._agent = agent
        self._input = input
        self._listener = listener
        self._identity = _identity(scope, agent, input, options)
        self._id = f"run_{self._identity[:20]}"
        # A workflow has no model of its own, so the caller's choice is for the agents that it runs.
        model = options.model or (outer.model_override if outer.agent.is_workflow else None)
        self._options = replace(
            outer.run.options,
            model=model,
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
        if stored and stored.error and not run.was_paused:
            stored = None  # worth another try; but after a pause the code must take the same path to its pending call
        if stored and stored.error:
            return as_result(stored, None, [])

        child = None if self._input.id or self._input.uid else self._child()
        if not stored:
            summary = one_line(self._input.message, 200)
            await self._record(NestedStarted(self._id, self._agent.name, summary, self._identity))
        if child and not child.spec.harness:
            envelope = stored or await self._drive(child)
            result = as_result(envelope, typed_result(child), child.history.progress.calls)
        else:
            envelope, result = await self._in_own_conversation()
        if not stored:
            await self._record(NestedFinished(self._id, envelope))
        run.raise_if_failed()
        return result

    def _child(self) -> AgentRun:
        conversation = self._run.conversation
        input = self._input
        loop = self._scope.loop
        state = State(dict(conversation.values.states[self._id]), owner=self._id)
        state.on_data = lambda event: call_on(loop, lambda: child.emit(event))
        delivery = Delivery(input.message, input.attachments, conversation.row.id)
        inputs = Inputs(delivery, state, None if input.data is UNSET else input.data)
        history = conversation.history_of(self._id)
        options = self._options
        child = AgentRun(
            self._run,
            self._agent,
            inputs,
            history,
            parent=self._outer,
            id=self._id,
            model=options.model,
            result=options.result,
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
        child.started_by_hook_of = self._scope.hook_of
        return limits

    async def _drive(self, child: AgentRun) -> Envelope:
        limits = self._join(child)
        totals = Totals(time.time())
        child.totals = (*child.totals, totals)
        if self._listener:
            child.listeners = (*child.listeners, self._listener)
        input = self._input
        problem = None
        try:
            advice = f"raise its {option('timeout')}"
            async with (
                time_limit(limits.timeout, "the run", advice, self._options) if limits.timeout else nullcontext()
            ):
                if child.history.request is None:  # else an earlier attempt has stored the message
                    parts = (Text(input.message), *(attachment.part() for attachment in input.attachments))
                    await child.record(Prompted(UserMessage(parts)))
                await run_child(child)
        except Exception as error:
            problem = Problem.of(error)
        conversation = self._run.conversation
        progress = child.history.progress
        identity = {"id": conversation.row.id, "uid": conversation.row.uid, "submission_id": conversation.submission_id}
        envelope = totals.envelope(
            time.time(), problem, progress.reply, progress.result, agent=self._agent.name, created=False, **identity
        )
        if self._listener:
            self._listener(Settled(envelope))
        return envelope

    async def _in_own_conversation(self) -> tuple[Envelope, Result[Any]]:
        """With an id, or for a harness, whose session belongs to one conversation."""
        run = self._run
        input = self._input
        if not (input.id or input.uid):
            input = replace(input, id=f"{run.conversation.row.uid}-{self._id}")
        self._refuse_own_conversation(input)
        if self._scope.resumable and input.id and not (input.key or input.decides):
            input = replace(input, key=f"{run.conversation.row.uid}-{self._id}")
        nesting = Nesting(self._outer, self._join_conversation)
        result = await submit(
            run.services, run.conversation.store, self._agent, input, self._options, self._forward, nesting
        )
        if result.outcome == "aborted":
            raise asyncio.CancelledError
        if result.pending and result.error and result.error.type == "approval_unavailable" and not run.failure:
            raise Paused
        if not isinstance(result, Result):
            result = as_result(result, None, [])
        # Its own conversation holds the rest.
        return Envelope(
            id=result.id,
            agent=result.agent,
            outcome=result.outcome,
            error=result.error,
            message=result.message,
            usage=result.usage,
        ), result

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
        child.totals = ()  # they count the copies in the outer log
        child.listeners = ()
        child.run.conversation.mirror = self._mirror
        child.run.conversation.outer_call_ids = self._run.conversation.call_ids

    async def _mirror(self, record: Record) -> None:
        if self._listener:
            self._listener(record)
        if isinstance(record, HarnessConnected):  # the outer conversation does not live in that harness
            return
        if isinstance(record, ToolFinished | Changed) and record.changes:
            record = replace(record, changes=Changes(data=record.changes.data))
        elif isinstance(record, Compacted):
            record = Compacted([], at=record.at, parent=record.parent)
        await self._outer.record(replace(record, parent=record.parent or self._id))

    def _forward(self, event: Event) -> None:
        if self._listener:
            self._listener(event)
        if not isinstance(event, Submitted | Opened | Settled):
            self._outer.emit(replace(event, parent=event.parent or self._id))

    async def _record(self, record: Record) -> None:
        await self._outer.record(replace(record, parent=self._scope.parent))


def _identity(scope: Scope, agent: Agent, input: RunInput, options: RunOptions) -> str:
    """Stays the same when the code around it runs again, whatever the order of its other calls."""
    model = options.model if isinstance(options.model, str | None) else options.model.name
    data = None if input.data is UNSET else input.data
    schema = options.result and options.result.schema
    # A finished step does not run again, so the runs inside it are counted apart from the others.
    place = [scope.call_id, current_step.get()]
    asked = digest([place, agent.name, input.message, data, input.attachments, model, schema, input.id, input.uid])
    scope.nested_runs[asked] += 1
    return digest([asked, scope.nested_runs[asked]])
