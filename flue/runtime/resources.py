"""Opening and closing the values that `Resource` parameters ask for."""

import asyncio
import inspect
from collections.abc import AsyncIterator, Callable, Hashable, Iterable, Mapping
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    AsyncExitStack,
    asynccontextmanager,
    contextmanager,
)
from functools import partial
from pathlib import PurePath
from types import FunctionType
from typing import Any
from weakref import WeakKeyDictionary

from flue._util.concurrency import DedicatedThread, RunInThread, in_thread
from flue._util.shared import SharedContexts
from flue.authoring.context import Injected, Resource
from flue.authoring.functions import is_async, name_of
from flue.errors import FlueError, user_code_error

_HURRIED_SECONDS = 0.7  # for closing after a cancel or a timeout, when a stuck tool may hold the thread

_keys: WeakKeyDictionary[Callable[[], Any], Hashable] = WeakKeyDictionary()


class Resources:
    """The open resources of one run, or of one Runner."""

    def __init__(self, replacements: Mapping[Any, Any]) -> None:
        self.replacements = replacements
        self._contexts = SharedContexts()
        self._thread: DedicatedThread | None = None
        self._owns_thread = True

    async def arguments(
        self, wanted: Injected, functions: Iterable[Injected], process: "Resources"
    ) -> tuple[dict[str, Any], RunInThread]:
        """The value for each resource in `wanted`, and the thread on which to call a sync function that takes them.

        Args:
            functions: The parameters of all the tools that may share these resources.
            process: The Runner's resources, for those with `scope="process"`.
        """
        # For each sync function, the sync resources that it takes.
        sync_needs = [_sync_only(function.resources.values()) for function in functions if not function.is_async]
        if not self._thread and any(len({resource.scope for resource in needs}) > 1 for needs in sync_needs):
            # One tool takes sync resources of both scopes, so both must live on one thread.
            self._thread = process._own_thread()
            self._owns_thread = False
        values = {}
        thread: RunInThread = in_thread
        for name, resource in wanted.resources.items():
            owner = process if resource.scope == "process" else self
            # A resource that only async functions take is opened on the event loop's thread, where they will use it.
            opens_on = owner._own_thread().call if any(resource in needs for needs in sync_needs) else None
            thread = opens_on or thread
            by_type = self.replacements.get(wanted.types[name], resource.factory)
            replacement = self.replacements.get(resource.factory, by_type)
            if replacement is not resource.factory and not _is_factory(replacement):
                values[name] = replacement
            else:
                values[name] = await owner._contexts.get(_key(replacement), partial(_opened, replacement, opens_on))
        return values, thread

    async def close(self, *, hurry: bool = False) -> None:
        """Raises `FlueError` if a resource fails to close."""
        if self._contexts.is_empty and not self._thread:
            return
        closing = asyncio.ensure_future(self._contexts.close())
        try:
            await asyncio.wait([closing], timeout=_HURRIED_SECONDS if hurry else None)
        except asyncio.CancelledError:
            await asyncio.wait([closing], timeout=_HURRIED_SECONDS)
            raise
        finally:
            if self._thread and self._owns_thread:
                thread = self._thread
                closing.add_done_callback(lambda _: thread.stop())
            self._thread = None
        if closing.done():
            closing.result()

    async def close_after_failure(self, notify: Callable[[str], object], *, hurry: bool) -> None:
        """Only report an error in closing, because the run has failed already and must keep its own error."""
        try:
            await self.close(hurry=hurry)
        except FlueError as error:
            notify(error.message)

    def _own_thread(self) -> DedicatedThread:
        self._thread = self._thread or DedicatedThread()
        return self._thread


def _sync_only(resources: Iterable[Resource]) -> list[Resource]:
    return [resource for resource in resources if not is_async(resource.factory)]


def _key(factory: Callable[[], Any]) -> Hashable:
    """Equal for the copies of a lambda, closure or partial that each render of an agent makes anew."""
    if not (inspect.isfunction(factory) or isinstance(factory, partial)):
        return factory
    if factory not in _keys:  # the key must not change when the factory assigns to a nonlocal variable
        _keys[factory] = _describe(factory)
    return _keys[factory]


def _describe(factory: "FunctionType | partial[Any]") -> Hashable:
    if isinstance(factory, partial):
        return _key(factory.func), *map(_identity, (*factory.args, *factory.keywords, *factory.keywords.values()))
    try:
        captured = [cell.cell_contents for cell in factory.__closure__ or ()]
    except ValueError:  # it refers to a variable that has no value yet
        return id(factory)
    defaults = [*(factory.__defaults__ or ()), *(factory.__kwdefaults__ or {}).values()]
    return factory.__code__, id(factory.__globals__), *map(_identity, [*captured, *defaults])


def _identity(value: object) -> Hashable:
    """Text, numbers and paths are compared by value, and any other object by identity."""
    return repr(value) if isinstance(value, str | int | float | PurePath) else id(value)


def _is_factory(replacement: object) -> bool:
    """A function or a class is called to make the value. Any other object, even a callable mock, is the value."""
    return inspect.isroutine(replacement) or inspect.isclass(replacement) or isinstance(replacement, partial)


@asynccontextmanager
async def _opened(factory: Callable[[], Any], thread: RunInThread | None) -> AsyncIterator[Any]:
    step = "open"
    try:
        async with AsyncExitStack() as stack:
            value = await _enter(factory, thread or _call_here, stack)
            step = "close"
            yield value
    except (Exception, SystemExit) as error:
        raise user_code_error("agent_error", f"the resource {name_of(factory)} failed to {step}", error) from error


async def _enter(factory: Callable[[], Any], thread: RunInThread, stack: AsyncExitStack) -> Any:
    made = factory() if is_async(factory) else await thread(factory)
    if inspect.iscoroutine(made):
        made = await made
    if inspect.isasyncgen(made):
        return await stack.enter_async_context(asynccontextmanager(lambda: made)())
    manager = contextmanager(lambda: made)() if inspect.isgenerator(made) else made
    if isinstance(manager, AbstractAsyncContextManager):
        return await stack.enter_async_context(manager)
    if not isinstance(manager, AbstractContextManager):
        return made
    value = await thread(manager.__enter__)
    stack.push_async_callback(thread, partial(manager.__exit__, None, None, None))
    return value


async def _call_here(function: Callable[[], Any]) -> Any:
    return function()
