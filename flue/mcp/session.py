"""One session with an MCP server: what the server offers, and the calls that are under way."""

import asyncio
import logging
import math
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from typing import Any, Protocol, TypeVar

import anyio
from mcp import Client, types
from mcp.client.subscriptions import ListenNotSupportedError
from mcp.shared.dispatcher import ProgressFnT
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError
from msgspec import Struct

from flue import __version__
from flue.authoring.mcp_connection import McpConnection
from flue.errors import FlueError, innermost
from flue.mcp.elicitation import answer_elicitation
from flue.mcp.failures import unavailable
from flue.toolset import AskUser

T = TypeVar("T")
NewClient = Callable[[Any, str], Client]
"""Makes the SDK's client from a pair of streams and a mode, which is "legacy" or "auto"."""

_PROBE_SECONDS = 2.0
_REFRESH_SECONDS = 30.0
_REFRESH_PAUSE_SECONDS = 1.0  # or a server that announces a change after every listing would keep us busy

# The SDK logs tracebacks for errors that it also raises, and without a handler Python would print them.
for _name in ("mcp", "client"):
    logging.getLogger(_name).addHandler(logging.NullHandler())


class Transport(Protocol):
    """How a server is reached: as a child process, or over HTTP."""

    last_status: int | None
    """The HTTP status of the latest answer, if there is one."""

    def connect(self, new_client: NewClient) -> AbstractAsyncContextManager[Client]: ...

    def explain(self, error: BaseException) -> FlueError:
        """What the SDK raised, with what the transport knows about its cause and the next step."""

    @property
    def closed(self) -> bool:
        """Whether it is known that no more messages can pass."""


class SessionExpired(FlueError):
    """The server has forgotten the session. It did not act on the request, which may therefore be sent again."""


class Caller(Struct, frozen=True):
    """The run on whose behalf a request is sent."""

    log: Callable[[str], object]
    ask_user: AskUser | None


class Session:
    _client: Client
    _capabilities: types.ServerCapabilities

    def __init__(self, connection: McpConnection, transport: Transport, call_seconds: float) -> None:
        self.tools: dict[str, types.Tool] = {}
        """By the server's own names. When the list changes, this is replaced and not edited."""
        self.has_resources = False
        self.instructions = ""
        self.ended = asyncio.Event()
        """Tells the task that holds the session to close it."""
        self._connection = connection
        self._transport = transport
        self._call_seconds = call_seconds
        self._retired = False
        self._calls: dict[anyio.CancelScope, Caller] = {}
        """Maps the time limit of each request that is under way to its caller."""
        self._open_questions = 0
        self._lists_changed = asyncio.Event()
        self._listing = asyncio.Lock()

    @asynccontextmanager
    async def open(self) -> AsyncIterator[None]:
        async with self._transport.connect(self._new_client) as self._client, anyio.create_task_group() as tasks:
            self._capabilities = self._client.server_capabilities
            self.instructions = (self._client.instructions or "").strip()
            tasks.start_soon(self._subscribe_to_changes)
            await self._read_lists()
            await self._refresh_lists()  # some servers add tools as soon as they know the client's capabilities
            tasks.start_soon(self._follow_changes)
            yield
            tasks.cancel_scope.cancel()

    @property
    def usable(self) -> bool:
        return not (self._retired or self._transport.closed)

    def retire(self) -> None:
        """End the session as soon as no request is under way."""
        self._retired = True
        if not self._calls:
            self.ended.set()

    def note_resource_link(self) -> None:
        """A result has linked to a resource. It can be read even if the server lists none."""
        self.has_resources = self._capabilities.resources is not None

    async def request(self, send: Callable[[Client, ProgressFnT], Awaitable[T]], caller: Caller) -> T:
        """Await `send(client, on_progress)` for as long as the server shows progress. A failure is a FlueError."""
        limit = anyio.CancelScope()

        async def on_progress(progress: float, total: float | None, message: str | None) -> None:
            self._restart_clock(limit)
            caller.log(message or f"{progress:g}" + (f" of {total:g}" if total else ""))

        self._calls[limit] = caller
        self._restart_clock(limit)
        try:
            with limit:
                result = await send(self._client, on_progress)
        except Exception as error:
            raise self._explain(innermost(error)) from None
        finally:
            del self._calls[limit]
            if self._retired:
                self.retire()
        if limit.cancelled_caught:
            raise unavailable(
                f"MCP server {self._connection.name!r} showed no progress for {self._call_seconds:g} s, so the call was"
                " cancelled; its effects are unknown. The connection's timeout or FLUE_MCP_TIMEOUT allows more seconds"
            )
        await self._refresh_lists()  # the next model call must see the tools that this call has added
        return result

    def _explain(self, error: BaseException) -> FlueError:
        name = self._connection.name
        if isinstance(error, SessionNotFoundError):
            self._retired = True
            return SessionExpired("mcp_unavailable", f"MCP server {name!r} has forgotten the session: {error}")
        if isinstance(error, ConnectionClosedError):
            return unavailable(
                f"MCP server {name!r} has stopped, so the call's effects are unknown: {self._transport.explain(error)}"
            )
        status = self._transport.last_status or 0
        if error.__cause__ or status in (401, 403) or not isinstance(error, MCPError):
            return self._transport.explain(error)
        if error.code == types.URL_ELICITATION_REQUIRED:  # its data has the URLs that the user must open
            return unavailable(f"{error} {error.data}")
        return unavailable(f"{error} (HTTP {status})" if status >= 400 else str(error))

    def _new_client(self, streams: Any, mode: str) -> Client:
        return Client(
            streams,
            mode=mode,
            client_info=types.Implementation(name="flue", version=__version__),
            elicitation_callback=self._on_elicitation,
            message_handler=self._on_notification,
            validate_tool_results=False,  # a result that strays from its schema is still worth showing to the model
            cache=None,
        )

    def _restart_clock(self, limit: anyio.CancelScope) -> None:
        limit.deadline = math.inf if self._open_questions else anyio.current_time() + self._call_seconds

    def _count_questions(self, change: int) -> None:
        """Stop the time limits of all calls while a question to the user is open, and restart them afterwards."""
        self._open_questions += change
        for limit in self._calls:
            self._restart_clock(limit)

    async def _on_elicitation(self, context: object, params: types.ElicitRequestParams) -> types.ElicitResult:
        # The request does not say which call it belongs to. Only a shared server can have several.
        caller = next(reversed(self._calls.values()), Caller(log=lambda _: None, ask_user=None))
        self._count_questions(+1)
        try:
            return await answer_elicitation(self._connection.name, params, caller.ask_user, caller.log)
        finally:
            self._count_questions(-1)

    async def _on_notification(self, message: object) -> None:
        new_resources = isinstance(message, types.ResourceListChangedNotification) and not self.has_resources
        if new_resources or isinstance(message, types.ToolListChangedNotification):
            self._lists_changed.set()

    async def _subscribe_to_changes(self) -> None:
        """From protocol version 2026-07-28 on, a server announces changes only to a client that subscribes."""
        tools = self._capabilities.tools
        if not (tools and tools.list_changed):
            return
        pause = _REFRESH_PAUSE_SECONDS
        may_have_missed_a_change = False
        while True:
            try:
                async with self._client.listen(tools_list_changed=True) as changes:
                    if may_have_missed_a_change:
                        self._lists_changed.set()
                    async for _ in changes:
                        self._lists_changed.set()
            except ListenNotSupportedError:
                return
            except Exception:  # proxies end idle streams, so a lost subscription is renewed
                pass
            may_have_missed_a_change = True
            await asyncio.sleep(pause)
            pause = min(pause * 2, _REFRESH_SECONDS)

    async def _follow_changes(self) -> None:
        while True:
            await self._lists_changed.wait()
            await self._refresh_lists()
            await asyncio.sleep(_REFRESH_PAUSE_SECONDS)

    async def _refresh_lists(self) -> None:
        """Read the lists again if the server has announced a change. If that fails, the old ones stay."""
        await asyncio.sleep(0)  # a notification that came just before an answer is handled in a task of its own
        async with self._listing:
            if self._lists_changed.is_set():
                with suppress(Exception), anyio.move_on_after(min(self._call_seconds, _REFRESH_SECONDS)):
                    await self._read_lists()

    async def _read_lists(self) -> None:
        self._lists_changed.clear()
        async with anyio.create_task_group() as tasks:
            if self._capabilities.resources is not None and not self.has_resources:
                tasks.start_soon(self._probe_resources)
            if self._capabilities.tools is not None:
                self.tools = await _list_tools(self._client)

    async def _probe_resources(self) -> None:
        """Many servers declare resources and have none. Tools for reading them would only cost tokens."""
        with anyio.move_on_after(_PROBE_SECONDS):
            resources = await first_page_or_none(self._client.list_resources())
            if not (resources and (resources.resources or resources.next_cursor)):
                templates = await first_page_or_none(self._client.list_resource_templates())
                if not (templates and templates.resource_templates):
                    return
        self.has_resources = True  # also if the server is slow to list them


async def first_page_or_none(listing: Awaitable[T]) -> T | None:
    """The listing's first page, or None if the server does not support the listing."""
    try:
        return await listing
    except Exception:
        return None


async def _list_tools(client: Client) -> dict[str, types.Tool]:
    tools: dict[str, types.Tool] = {}
    cursor: str | None = None
    seen_cursors: set[str | None] = set()
    while cursor not in seen_cursors:
        seen_cursors.add(cursor)
        page = await client.list_tools(cursor=cursor)
        tools |= {tool.name: tool for tool in page.tools}
        cursor = page.next_cursor
    return tools
