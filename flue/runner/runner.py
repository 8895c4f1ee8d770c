"""The `Runner`, through which every run goes."""

import asyncio
import os
import threading
from collections.abc import AsyncIterator, Callable, Coroutine, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar, Unpack, overload

from msgspec.structs import replace
from ulid import ULID

from flue._util.concurrency import running_loop
from flue._util.event_loop import KeptLoop
from flue._util.redaction import Redactor
from flue.authoring.agent import Agent, AgentFunction, as_agent
from flue.authoring.render import Inputs
from flue.envelope import Envelope, Result
from flue.errors import FlueError, spelling_flags
from flue.events import Listener, Logged
from flue.interfaces.stand_in import scratch_store
from flue.project.config import Project, find_root, load_project
from flue.project.settings_files import config_files_of, db_entries
from flue.project.trust import require_trust
from flue.runner.drivers import run_child
from flue.runner.kept import KeptOpen
from flue.runner.keywords import Keywords, Settings, listener_for, names_in, read_keywords, refuse_unknown
from flue.runner.stream import RunStream
from flue.runner.submission import submit
from flue.runtime.conversation import Conversation
from flue.runtime.options import RunInput, RunOptions
from flue.runtime.run import AgentRun, Middleware, Run, Services
from flue.runtime.scope import Scope, current_scope
from flue.store.opening import NO_STORE, enter_store
from flue.store.store import Conversation as ConversationRow
from flue.store.store import Store
from flue.tracing.choice import tracing_middleware

if TYPE_CHECKING:
    from flue.authoring.workflow import Workflow

T = TypeVar("T")


class Runner:
    """Runs agents, and keeps the store, connections, shared resources and event loop from one run to the next.

    Use it with `with` or `async with`. Its keywords are those of `flue.run`, and are the defaults of its runs.

    Args:
        middleware: Wraps every agent, model call and tool call of its runs.
        project: Its root and settings. By default the project of the current folder.
    """

    def __init__(
        self, *, middleware: Sequence[Middleware] = (), project: Project | None = None, **settings: Unpack[Settings]
    ) -> None:
        refuse_unknown(settings, Settings)
        self._settings = settings
        self._project = project
        self._middleware = tuple(middleware)
        self._redactor = Redactor()
        self._kept_by_process: dict[int, KeptOpen] = {}
        """A forked child must neither use nor close its parent's connections and event loop."""
        self._making_loop = threading.Lock()

    @property
    def project(self) -> Project:
        if not self._project:
            root = find_root()
            require_trust(root, [*config_files_of(root), *db_entries(root, os.environ.get("FLUE_DB"))])
            self._project = load_project(root)
        return self._project

    @overload
    def run(
        self, agent: AgentFunction, message: str | None = None, *, result: type[T], **keywords: Unpack[Keywords]
    ) -> Result[T]: ...
    @overload
    def run(self, agent: "Workflow[T]", message: str | None = None, **keywords: Unpack[Keywords]) -> Result[T]: ...
    @overload
    def run(
        self, agent: AgentFunction, message: str | None = None, *, result: Any = None, **keywords: Unpack[Keywords]
    ) -> Result[Any]: ...
    def run(
        self, agent: AgentFunction, message: str | None = None, *, result: Any = None, **keywords: Unpack[Keywords]
    ) -> Result[Any]:
        """Send one message to an agent or a workflow. Raises `FlueError` unless the run completes."""
        refuse_running_loop()
        if scope := scope_to_join():
            return _completed(self._run_inside(scope, agent, message, result, keywords))
        kept = self._kept()
        with self._making_loop:
            kept.own_loop = kept.own_loop or KeptLoop()
        return kept.own_loop.run(self.arun(agent, message, result=result, **keywords))

    @overload
    async def arun(
        self, agent: AgentFunction, message: str | None = None, *, result: type[T], **keywords: Unpack[Keywords]
    ) -> Result[T]: ...
    @overload
    async def arun(
        self, agent: "Workflow[T]", message: str | None = None, **keywords: Unpack[Keywords]
    ) -> Result[T]: ...
    @overload
    async def arun(
        self, agent: AgentFunction, message: str | None = None, *, result: Any = None, **keywords: Unpack[Keywords]
    ) -> Result[Any]: ...
    async def arun(
        self, agent: AgentFunction, message: str | None = None, *, result: Any = None, **keywords: Unpack[Keywords]
    ) -> Result[Any]:
        """`run`, for async code. Cancelling it settles the run as aborted."""
        if scope := scope_to_join():
            return _completed(await self._run_inside(scope, agent, message, result, keywords))
        merged = self._with_defaults(keywords)
        input, options = read_keywords(message, result, merged)
        options = replace(options, is_single_run=True)
        named = as_agent(agent)
        if code := getattr(named.function, "__code__", None):
            options = replace(options, protected=(Path(code.co_filename), *options.protected))
        require_trust(self.project.root, options.protected)
        store = await self.store(merged.get("db") or (scratch_store() if options.stand_in else None))
        envelope = await self.submit(named, input, options, listener_for(merged.get("on_event")), store)
        # A cancel that was put off during the last write lands here, inside the caller's timeout and not after it.
        # anyio also repeats its own cancel here, and would not recognize ours.
        await asyncio.sleep(0)
        if envelope.outcome == "aborted":
            raise asyncio.CancelledError
        return _completed(envelope)

    @overload
    def stream(
        self, agent: AgentFunction, message: str | None = None, *, result: type[T], **keywords: Unpack[Keywords]
    ) -> RunStream[T]: ...
    @overload
    def stream(
        self, agent: "Workflow[T]", message: str | None = None, **keywords: Unpack[Keywords]
    ) -> RunStream[T]: ...
    @overload
    def stream(
        self, agent: AgentFunction, message: str | None = None, *, result: Any = None, **keywords: Unpack[Keywords]
    ) -> RunStream[Any]: ...
    def stream(
        self, agent: AgentFunction, message: str | None = None, *, result: Any = None, **keywords: Unpack[Keywords]
    ) -> RunStream[Any]:
        """`arun`, with the run's events as an async iterator."""
        return stream_of(self.arun, agent, message, result, self._with_defaults(keywords))

    async def submit(
        self,
        agent: Agent,
        input: RunInput,
        options: RunOptions,
        listener: Listener | None = None,
        store: Store | None = None,
    ) -> Envelope:
        """What the commands call. It gives the envelope of every run, and raises only if the store cannot be opened."""
        listener = listener or (lambda event: None)
        store = store or await self.store()
        await self._kept().forget_ended_loops()
        with self._redactor.active():
            return await submit(self._services(options, listener), store, agent, input, options, listener)

    @asynccontextmanager
    async def scratch_run(
        self, agent: Agent, inputs: Inputs, options: RunOptions, listener: Listener
    ) -> AsyncIterator[AgentRun]:
        """An agent in a conversation that is not stored, with no model loop. `flue.testing` calls its tools in it."""
        row = ConversationRow(f"inst_{ULID()}", inputs.delivery.conversation_id, agent.name)
        conversation = Conversation(await self.store(NO_STORE), row, listener)
        run = Run(self._services(options, listener), options, conversation, Redactor())
        agent_run = AgentRun(run, agent, inputs, conversation.history)
        try:
            with run.redactor.active():
                yield agent_run
        finally:
            await agent_run.resources.close()

    async def store(self, db: Any = None) -> Store:
        """The Runner's store, or the one that `db` names. It is opened at its first use."""
        db = db or self._settings.get("db")
        kept = self._kept()
        async with kept.for_this_loop().opening_store:
            if db not in kept.stores:
                async with AsyncExitStack() as stack:
                    with self._redactor.active():
                        kept.stores[db] = await enter_store(stack, self.project, db)
                    kept.store_stack.push_async_exit(stack.pop_all())
        return kept.stores[db]

    async def aclose(self) -> None:
        """Close the shared resources, servers and stores. A later run opens them again."""
        if kept := self._kept_by_process.pop(os.getpid(), None):
            await kept.close()

    def close(self) -> None:
        """`aclose`, for sync code."""
        if loop := running_loop():  # blocking would stop this loop, so the closing follows shortly
            self._closing = loop.create_task(self.aclose())
        elif kept := self._kept_by_process.pop(os.getpid(), None):
            own_loop = kept.own_loop or KeptLoop()
            kept.own_loop = None
            own_loop.run_and_close(kept.close())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    def _services(self, options: RunOptions, listener: Listener) -> Services:
        def notify(text: str) -> None:
            listener(Logged(text))

        stand_in = options.stand_in.middleware if options.stand_in else ()
        middleware = (*self._middleware, *tracing_middleware(notify), *stand_in)
        bound = self._kept().for_this_loop()
        return Services(self.project, middleware, bound.shared, bound.resources, run_child, _run_nested)

    def _kept(self) -> KeptOpen:
        return self._kept_by_process.get(os.getpid()) or self._kept_by_process.setdefault(os.getpid(), KeptOpen())

    def _with_defaults(self, keywords: Keywords) -> Keywords:
        refuse_unknown(keywords, Keywords)
        merged: Any = {**self._settings, **keywords}
        merged["deny_tools"] = [*names_in(self._settings.get("deny_tools")), *names_in(keywords.get("deny_tools"))]
        return merged  # type: ignore[no-any-return]

    def _run_inside(
        self, scope: Scope, agent: AgentFunction, message: str | None, result: Any, keywords: Keywords
    ) -> Any:
        """Start a nested run. Sync code gets its result, and async code gets something to await."""
        merged = self._with_defaults(keywords)
        input, options = read_keywords(message, result, merged)
        if merged.get("db") and (input.id or input.uid):
            scope.log("a nested run uses the store of the run around it, so its db= is ignored")
        work = _run_nested(scope, as_agent(agent), input, options, listener_for(merged.get("on_event")))
        return scope.perform(work)


def scope_to_join() -> Scope | None:
    """The tool, callback, hook or workflow on whose behalf this code is running, if any."""
    context = current_scope.context()
    scope = current_scope.get()
    if context and scope and scope.agent_run.run.ended:
        # An application's background thread or task may have been started by a tool, and outlive that run. But what is
        # left of a function that was cut short, and any code in a command, must not start runs that no limit covers.
        is_in_command = context.get(spelling_flags, False)
        if scope.has_returned and not is_in_command:
            return None
    return scope


def refuse_running_loop() -> None:
    if running_loop():
        raise FlueError("usage_error", "an event loop is running here; use `await flue.arun(...)`")


def stream_of(
    arun: Callable[..., Coroutine[Any, Any, Result[Any]]],
    agent: AgentFunction,
    message: str | None,
    result: Any,
    keywords: Keywords,
) -> RunStream[Any]:
    """The stream of a run that `arun` makes."""

    def start(listener: Listener) -> Coroutine[Any, Any, Result[Any]]:
        return arun(agent, message, result=result, **{**keywords, "on_event": listener})

    return RunStream(start, keywords.get("on_event"))


async def _run_nested(
    scope: Scope, agent: Agent, input: RunInput, options: RunOptions, listener: Listener | None = None
) -> Result[Any]:
    from flue.runner.nested import run_nested  # most runs have none

    return await run_nested(scope, agent, input, options, listener)


def _completed(envelope: Envelope) -> Result[Any]:
    envelope.raise_if_failed()
    assert isinstance(envelope, Result)
    return envelope
