"""The user's code at work: one call of a tool, workflow, callback or hook. A `Scope` is the `ToolContext`."""

import asyncio
import os
import threading
from collections import Counter
from collections.abc import Callable, Coroutine, Iterable
from concurrent.futures import Future
from contextvars import Context, ContextVar, copy_context
from functools import partial
from typing import Any, Self, TypeVar

from msgspec.structs import replace

from flue._util.concurrency import (
    RunInThread,
    call_on,
    invoke_on,
    on_waiting_thread,
    running_loop,
    wait_at_most,
    wait_from_thread,
)
from flue._util.redaction import mask
from flue._util.text import fix_surrogates, json_copy
from flue._util.threads import InheritedVariable
from flue.authoring.agent import Agent
from flue.authoring.context import Injected
from flue.authoring.render import Delivery
from flue.authoring.state import Transaction
from flue.errors import FlueError, has_type
from flue.events import Changes, Logged, Prompted, StepFinished
from flue.messages import Text, UserMessage
from flue.runtime.history import History
from flue.runtime.options import RunInput, RunOptions
from flue.runtime.run import AgentRun, Paused
from flue.schemas.schema import checked_schema

T = TypeVar("T")

current_scope = InheritedVariable["Scope"]("flue_scope")
"""The scope of the user's code that is running here. `flue.run` joins its run."""
current_step = ContextVar[str | None]("flue_step", default=None)

_CLEAN_UP_SECONDS = 1.0  # for the nested runs that are cancelled when their scope ends

_THREAD_START_SECONDS = 0.1
_DECISION_SECONDS = 1.0

_StepKey = tuple[str, str, str]
"""The conversation's uid, the call's id and the step's name."""
_StepOutcome = tuple[Any, Changes | None]

_steps_in_threads: dict[_StepKey, Future[_StepOutcome]] = {}
"""The steps that a thread has begun and no run has stored. Such a thread outlives a run that times out."""


class Scope:
    """Owns the steps, prompts and nested runs that the user's function starts, and ends them when it ends."""

    def __init__(
        self,
        agent_run: AgentRun,
        call_id: str,
        transaction: Transaction,
        *,
        parent: str | None,
        resumable: bool = False,
        neighbours: Iterable[Injected] = (),
    ) -> None:
        self.agent_run = agent_run
        self.call_id = call_id
        self.parent = parent
        """The `parent` of the events that happen inside it."""
        self.resumable = resumable
        """Whether a later run may call the function again, and then replays its finished steps and nested runs."""
        self.hook_of: AgentRun | None = None
        """If the function is a hook: the agent that it belongs to."""
        self.paused = False
        """Whether something inside it waits for approval."""
        self.closed = False
        self.has_returned = False
        """Whether the function returned. After a cancel, pause or error, its threads and tasks may still go on."""
        self.nested_runs: Counter[str] = Counter()
        """How many nested runs it has started for each input."""
        self.loop = asyncio.get_running_loop()
        self._transaction = transaction
        self._neighbours = neighbours
        """The parameters of all the tools of the same render. They decide on which thread a resource is opened."""
        self._process_id = os.getpid()
        self._uses_own_threads = False
        self._step_names: set[str] = set()
        self._finish_order = {name: rank for rank, (id, name) in enumerate(agent_run.history.steps) if id == call_id}
        self._tasks: set[asyncio.Task[Any]] = set()

    async def __aenter__(self) -> Self:
        self._token = current_scope.set(self)
        self._context = copy_context()
        return self

    async def __aexit__(self, _: object, error: BaseException | None, __: object) -> None:
        current_scope.reset(self._token)
        self.closed = True
        self.agent_run.run.redactor.read_environment()
        self.has_returned = error is None and not self.paused
        is_cancelled = isinstance(error, asyncio.CancelledError)
        is_pausing = self.paused and not is_cancelled
        try:
            if self._tasks and self._lets_work_finish and not is_cancelled:
                await asyncio.wait(self._tasks)
        finally:
            await self._cancel_tasks()
        if is_pausing:
            raise Paused  # even if the user's code has caught it, or raised something else in its place

    @property
    def _lets_work_finish(self) -> bool:
        """A pause or a limit must not cut short the calls beside it: they are paid for, and a repeat needs them."""
        return self.paused or has_type(self.agent_run.run.failure, "limit_exceeded")

    @property
    def sandbox(self) -> Any:
        if (sandbox := self.agent_run.toolset.sandbox) is None:
            raise RuntimeError("this agent has no sandbox; call use_sandbox() in it")
        return sandbox

    def log(self, text: object) -> None:
        def show() -> None:
            self.agent_run.emit(Logged(mask(line), parent=self.parent))

        line = fix_surrogates(str(text))
        context = self._run_context()
        if running_loop() is self.loop:
            context.run(show)
        else:
            call_on(self.loop, lambda: context.run(show))

    def step(self, name: str, function: Callable[[], Any]) -> Any:
        name = fix_surrogates(str(name))
        if name in self._step_names:
            raise ValueError(f"duplicate step name {name!r}; give each step of a call its own")
        self._step_names.add(name)
        return self.perform(self._step(name, function, threading.get_ident()))

    def prompt(self, text: str, *, result: Any = None) -> Any:
        return self.perform(self._prompt(text, result))

    async def open_resources(self, wanted: Injected) -> tuple[dict[str, Any], RunInThread]:
        run = self.agent_run.run
        try:
            return await self.agent_run.resources.arguments(wanted, self._neighbours, run.services.process_resources)
        except FlueError as error:
            raise run.fail(error) from None

    def perform(self, work: Coroutine[Any, Any, Any]) -> Any:
        """Do `work` on the run's event loop. Sync code gets its value, and async code gets something to await."""
        loop = running_loop()
        if loop is self.loop:
            return self._in_task(work)
        self._uses_own_threads |= not threading.current_thread().name.startswith("flue-")
        self._refuse_if_over(work)  # now, because the loop of a run that has ended may never answer
        context = self._run_context()
        if loop is None:
            return context.run(wait_from_thread, self.loop, self._in_task(work))
        return asyncio.wrap_future(context.run(asyncio.run_coroutine_threadsafe, self._in_task(work), self.loop))

    def _refuse_if_over(self, work: Coroutine[Any, Any, Any]) -> None:
        is_forked = os.getpid() != self._process_id
        if not (is_forked or self.paused or self.closed):
            return
        work.close()
        if is_forked:
            message = "a forked process cannot take part in the run that started it; use threads or asyncio tasks"
            raise FlueError("usage_error", message)
        if self.paused:
            raise Paused
        raise FlueError("usage_error", "the tool or workflow that started this work has ended; make it wait for it")

    def _run_context(self) -> Context:
        """A context that knows the run's secrets and the open step, also on a thread that the user's code started."""
        return current_scope.context() or self._context.copy()

    async def _cancel_tasks(self) -> None:
        """Wait for them too, so that a nested run closes its resources and stores its outcome."""
        if self._tasks:
            for task in self._tasks:
                if not task.cancelling():  # a second cancel would interrupt its cleaning up
                    task.cancel()
            await asyncio.wait(self._tasks, timeout=_CLEAN_UP_SECONDS)

    async def _in_task(self, work: Coroutine[Any, Any, T]) -> T:
        """Do `work` in a task that ends with the scope, because the thread that asked for it may outlive the run."""
        self._refuse_if_over(work)
        task = asyncio.create_task(self._noting_pause(work))
        self._tasks.add(task)
        task.add_done_callback(self._forget)
        try:
            return await asyncio.shield(task)
        except asyncio.CancelledError:
            if not self._lets_work_finish:  # else the user's task group is only cancelling its other tasks
                if not task.cancelling():
                    task.cancel()
                await asyncio.wait([task])
            raise

    async def _noting_pause(self, work: Coroutine[Any, Any, T]) -> T:
        try:
            return await work
        except Paused:
            await self._let_other_work_begin()
            self.paused = True
            raise

    async def _let_other_work_begin(self) -> None:
        """New work is refused once the user's code learns of a pause, so give its parallel branches a moment first."""
        await asyncio.sleep(_THREAD_START_SECONDS if self._uses_own_threads else 0)
        # A branch that is on its way to a call that the user has decided on must get there, or the decision is lost.
        run = self.agent_run.run
        if self.resumable and run.was_paused and run.decisions:
            await wait_at_most(_DECISION_SECONDS, run.decisions_used)

    def _forget(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        if not task.cancelled():
            task.exception()  # its caller may have gone, and asyncio would then log the error

    async def _step(self, name: str, function: Callable[[], Any], thread_id: int) -> Any:
        """A step's writes become state with the call's result, whether the step runs now or ran before a crash."""
        agent_run = self.agent_run
        state = agent_run.inputs.state
        outer = state.open() or self._transaction  # the transaction of an enclosing step, else that of the call
        if stored := agent_run.history.steps.get((self.call_id, name)):
            if stored.changes:
                outer.replay(stored.changes, self._finish_order[name])
            return json_copy(stored.value)

        key = (agent_run.run.conversation.row.uid, self.call_id, name)
        if abandoned := await _abandoned_step(key):
            value, changes = abandoned
            if changes:
                outer.replay(changes, len(self._finish_order))
        else:
            current_step.set(name)
            try:
                with state.transaction(parent=outer) as inner:
                    value = json_copy(await invoke_on(partial(self._in_thread, key, thread_id, inner), function))
            except Exception:
                self._step_names.discard(name)  # the tool may try it again
                _steps_in_threads.pop(key, None)
                raise
            outer.merge(inner)
            changes = outer.changes(inner)
        await agent_run.record(StepFinished(self.call_id, name, value, changes))
        _steps_in_threads.pop(key, None)
        return json_copy(value)

    async def _in_thread(
        self, key: _StepKey, thread_id: int, transaction: Transaction, function: Callable[[], Any]
    ) -> Any:
        """Call a step's sync function, and leave its outcome where a retry can find it if this run times out."""

        def call() -> Any:
            outcome: Future[_StepOutcome] = Future()
            if self.resumable:
                _steps_in_threads[key] = outcome
            try:
                value = function()
                if not asyncio.iscoroutine(value):
                    outcome.set_result((json_copy(value), transaction.changes(transaction)))
                return value
            finally:
                outcome.cancel()  # unless it has a result

        return await on_waiting_thread(thread_id, call)

    async def _prompt(self, text: str, result: Any) -> Any:
        """Ask the agent's model, with no instructions or tools."""
        parent = self.agent_run
        schema = None if result is None else checked_schema(result)
        if parent.agent.is_workflow:
            done = await parent.run.services.run_nested(
                self, PROMPT_AGENT, RunInput(message=text), RunOptions(result=schema)
            )
            done.raise_if_failed()
            return done.message if schema is None else done.result
        inputs = replace(parent.inputs, delivery=Delivery(text, (), parent.inputs.delivery.conversation_id))
        child = AgentRun(parent.run, PROMPT_AGENT, inputs, History(), parent=parent, id=self.call_id, result=schema)
        child.is_subagent = True
        child.can_wait = False
        await child.record(Prompted(UserMessage((Text(mask(fix_surrogates(text))),))))
        await parent.run.services.run_child(child)
        return child.history.progress.reply if schema is None else child.typed_result


async def _abandoned_step(key: _StepKey) -> _StepOutcome | None:
    """Wait for the thread of an earlier run that is still inside the step, and take its outcome if it has one."""
    if (outcome := _steps_in_threads.get(key)) is None:
        return None
    await asyncio.wait([asyncio.wrap_future(outcome)])
    return None if outcome.cancelled() else outcome.result()


PROMPT_AGENT = Agent(lambda: None, "prompt")
