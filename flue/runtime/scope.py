"""The user's code at work: one call of a tool, workflow, callback or hook. A `Scope` is the `ToolContext`."""

import asyncio
import threading
from collections import Counter
from collections.abc import Callable, Coroutine, Iterable, Mapping
from concurrent.futures import Future
from contextvars import ContextVar
from functools import partial
from typing import Any, Self, TypeVar

from msgspec.structs import replace

from flue._util.concurrency import RunInThread, call_on, invoke_on, on_waiting_thread, running_loop, wait_from_thread
from flue._util.redaction import mask
from flue._util.text import fix_surrogates, json_copy
from flue._util.threads import InheritedValue
from flue.authoring.agent import Agent
from flue.authoring.context import Injected, Resource
from flue.authoring.render import Delivery
from flue.authoring.state import Transaction
from flue.errors import FlueError
from flue.events import Changes, Logged, Prompted, StepFinished
from flue.messages import Text, UserMessage
from flue.runtime.history import History
from flue.runtime.options import RunInput, RunOptions
from flue.runtime.run import AgentRun, Paused
from flue.schemas.schema import checked_schema

T = TypeVar("T")

current_scope = InheritedValue["Scope"]("flue_scope")
"""What `flue.run` joins."""
current_step = ContextVar[str | None]("flue_step", default=None)

_steps_in_threads: dict[tuple[str, str, str], Future[tuple[Any, Changes | None]]] = {}
"""Steps that a thread has begun and no run has stored. The thread outlives a run that times out."""


class Scope:
    def __init__(
        self,
        agent_run: AgentRun,
        call_id: str,
        transaction: Transaction,
        *,
        parent: str | None,
        resumable: bool = False,
        beside: Iterable[Injected] = (),
    ) -> None:
        self.agent_run = agent_run
        self.call_id = call_id
        self.parent = parent
        """The `parent` of the events that happen inside it."""
        self.resumable = resumable
        """Whether a later run may run this code again, and expects what it had finished."""
        self.hook_of: AgentRun | None = None
        """The agent whose hook this is, if it is one."""
        self.paused = False
        self.closed = False
        self.nested_runs: Counter[str] = Counter()
        self.loop = asyncio.get_running_loop()
        self._transaction = transaction
        self._beside = beside
        """What the functions of the same render ask for. That decides on which thread a resource is opened."""
        self._step_names: set[str] = set()
        self._finish_order = {name: rank for rank, (id, name) in enumerate(agent_run.history.steps) if id == call_id}
        self._tasks: set[asyncio.Task[Any]] = set()

    async def __aenter__(self) -> Self:
        self._token = current_scope.set(self)
        return self

    async def __aexit__(self, _: object, error: BaseException | None, __: object) -> None:
        current_scope.reset(self._token)
        self.closed = True
        self.agent_run.run.redactor.read_environment()
        try:
            if self.paused and self._tasks and not isinstance(error, asyncio.CancelledError):
                await asyncio.wait(self._tasks)  # a pause must not cut the work beside it short
        finally:
            for task in self._tasks:
                task.cancel()
        if self.paused and not isinstance(error, asyncio.CancelledError):
            raise Paused  # whatever the user's code has made of it

    @property
    def sandbox(self) -> Any:
        if (sandbox := self.agent_run.toolset.sandbox) is None:
            raise RuntimeError("this agent has no sandbox; call use_sandbox() in it")
        return sandbox

    def log(self, text: object) -> None:
        show = partial(self.agent_run.emit, Logged(mask(fix_surrogates(str(text))), parent=self.parent))
        if running_loop() is self.loop:
            show()
        else:
            call_on(self.loop, show)

    def step(self, name: str, function: Callable[[], Any]) -> Any:
        name = fix_surrogates(str(name))
        if name in self._step_names:
            raise ValueError(f"duplicate step name {name!r}; give each step of a call its own")
        self._step_names.add(name)
        return self.perform(self._step(name, function, threading.get_ident()))

    def prompt(self, text: str, *, result: Any = None) -> Any:
        return self.perform(self._prompt(text, result))

    async def open_resources(self, wanted: Mapping[str, Resource]) -> tuple[dict[str, Any], RunInThread]:
        run = self.agent_run.run
        try:
            return await self.agent_run.resources.arguments(wanted, self._beside, run.services.process_resources)
        except FlueError as error:
            raise run.fail(error) from None

    def perform(self, work: Coroutine[Any, Any, Any]) -> Any:
        """Sync code gets the value of `work`, and async code gets something to await."""
        loop = running_loop()
        if loop is None:
            return wait_from_thread(self.loop, self._own(work))
        if loop is self.loop:
            return self._own(work)
        return asyncio.wrap_future(asyncio.run_coroutine_threadsafe(self._own(work), self.loop))

    async def _own(self, work: Coroutine[Any, Any, T]) -> T:
        """Do `work` in a task that ends with the scope. The thread that asked for it may outlive the run."""
        if self.closed or self.paused:
            work.close()
            if self.paused:
                raise Paused
            raise FlueError("usage_error", "the tool or workflow that started this work has ended; wait for it there")
        task = asyncio.create_task(self._noting_pause(work))
        self._tasks.add(task)
        task.add_done_callback(self._forget)
        try:
            return await asyncio.shield(task)
        except asyncio.CancelledError:
            if not self.paused:  # else a task group of the user's is reacting to the pause
                task.cancel()
                await asyncio.wait([task])
            raise

    async def _noting_pause(self, work: Coroutine[Any, Any, T]) -> T:
        try:
            return await work
        except Paused:
            await asyncio.sleep(0)  # work that was started together with this gets to begin
            self.paused = True
            raise

    def _forget(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        if not task.cancelled():
            task.exception()  # its caller may have gone, and asyncio would then log the error

    async def _step(self, name: str, function: Callable[[], Any], thread_id: int) -> Any:
        """A step's writes become state with the call's result, whether the step runs now or ran before a crash."""
        agent_run = self.agent_run
        state = agent_run.inputs.state
        outer = state.open() or self._transaction  # an enclosing step's, else the call's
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
                with state.transaction(within=outer) as inner:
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
        self, key: tuple[str, str, str], thread_id: int, transaction: Transaction, function: Callable[[], Any]
    ) -> Any:
        def call() -> Any:
            outcome: Future[tuple[Any, Changes | None]] = Future()
            if self.resumable:
                _steps_in_threads[key] = outcome
            try:
                value = function()
                if not asyncio.iscoroutine(value):
                    outcome.set_result((json_copy(value), transaction.changes(transaction)))
                return value
            finally:
                outcome.cancel()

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


async def _abandoned_step(key: tuple[str, str, str]) -> tuple[Any, Changes | None] | None:
    """Wait for the thread of an earlier run that is still inside the step, and take its outcome if it has one."""
    if (outcome := _steps_in_threads.get(key)) is None:
        return None
    await asyncio.wait([asyncio.wrap_future(outcome)])
    return None if outcome.cancelled() else outcome.result()


PROMPT_AGENT = Agent(lambda: None, "prompt")
