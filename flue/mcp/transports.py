"""The MCP SDK's client, connected to a child process or to a URL."""

import logging
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

import anyio
import httpx2
from mcp import Client, types
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.message import SessionMessage

from flue import __version__
from flue._util.stdio import LINE_BYTES, Peer
from flue._util.text import to_json
from flue.authoring.mcp_connection import McpConnection
from flue.errors import FlueError
from flue.mcp.failures import refusal
from flue.models.http.routes import route_to, tls_context

_OLD_TRANSPORT = (400, 404, 405)  # the answers to a POST after which the specification says to try HTTP+SSE

# The SDK logs tracebacks for what it also raises, and without a handler Python would print them.
for _name in ("mcp", "client"):
    logging.getLogger(_name).addHandler(logging.NullHandler())


@asynccontextmanager
async def over_stdio(peer: Peer) -> AsyncIterator[Client]:
    """The handshake comes first: the newer protocol's probe hangs or kills servers that are built on old SDKs."""
    async with AsyncExitStack() as stack:
        try:
            client = await stack.enter_async_context(_client(_streams(peer), "legacy"))
        except Exception:
            client = await stack.enter_async_context(_client(_streams(peer), "auto"))
        yield client


@asynccontextmanager
async def over_http(connection: McpConnection) -> AsyncIterator[Client]:
    """Streamable HTTP, or the older HTTP+SSE if that is all that the server speaks."""
    url, statuses = _checked(connection), list[int]()
    place = str(url.copy_with(query=None, userinfo=b""))
    route, *_ = route_to(str(url))  # the same proxy and certificates as for a model

    async def note(response: httpx2.Response) -> None:
        if response.request.method == "POST":
            statuses.append(response.status_code)

    def http(*_: Any, **__: Any) -> httpx2.AsyncClient:
        return httpx2.AsyncClient(
            headers={name: value.strip() for name, value in connection.headers.items()},
            timeout=httpx2.Timeout(30, read=None),  # the run's own limit bounds a slow tool
            event_hooks={"response": [note]},
            verify=tls_context(),
            proxy=route.proxy.geturl() if route.proxy else None,
            trust_env=False,
        )

    async with AsyncExitStack() as stack:
        session = await stack.enter_async_context(http())
        streams = streamable_http_client(
            str(url), http_client=session, max_sse_event_size=LINE_BYTES, keep_open_on_network_error=True
        )
        try:
            client = await stack.enter_async_context(_client(streams, "auto"))
        except Exception as error:
            failure = refusal(place, statuses[-1] if statuses else None, error)
            if not statuses or statuses[-1] not in _OLD_TRANSPORT:
                raise failure from None
            try:
                old = sse_client(str(url), httpx_client_factory=http, max_sse_event_size=LINE_BYTES)
                client = await stack.enter_async_context(_client(old, "legacy"))
            except Exception:
                raise failure from None
        yield client


def _client(transport: Any, mode: str) -> Client:
    # A result that strays from its declared schema is still worth showing to the model.
    identity = types.Implementation(name="flue", version=__version__)
    return Client(transport, mode=mode, client_info=identity, validate_tool_results=False, cache=None)


@asynccontextmanager
async def _streams(peer: Peer) -> AsyncIterator[tuple[Any, Any]]:
    deliver, incoming = anyio.create_memory_object_stream[SessionMessage | Exception]()
    outgoing, collect = anyio.create_memory_object_stream[SessionMessage]()

    async def read() -> None:
        with deliver:
            while (message := await peer.receive()) is not None:
                try:
                    await deliver.send(_parsed(message))
                except anyio.BrokenResourceError:
                    return

    async def write() -> None:
        async for item in collect:
            await peer.send(item.message.model_dump(mode="json", by_alias=True, exclude_unset=True))

    with incoming, outgoing, collect:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(read)
            tasks.start_soon(write)
            yield incoming, outgoing
            tasks.cancel_scope.cancel()


def _parsed(message: dict[str, Any]) -> SessionMessage | Exception:
    match message:
        case {"result": {"tools": [*tools]}}:  # the SDK would refuse all for one whose schema does not say "object"
            for tool in tools:
                if isinstance(tool, dict) and isinstance(schema := tool.get("inputSchema") or {}, dict):
                    tool["inputSchema"] = {"type": "object"} | schema
                    tool.pop("outputSchema", None)  # which is not used
    try:
        return SessionMessage(types.jsonrpc_message_adapter.validate_json(to_json(message), by_name=False))
    except ValueError as error:
        if "method" in message or not isinstance(message.get("id"), int | str):
            return error
    # Its request would otherwise wait for ever.
    problem = types.ErrorData(code=types.PARSE_ERROR, message="the server's answer is not valid JSON-RPC")
    return SessionMessage(types.JSONRPCError(jsonrpc="2.0", id=message["id"], error=problem))


def _checked(connection: McpConnection) -> httpx2.URL:
    for name, value in connection.headers.items():
        if not (value.isascii() and value.strip().isprintable()):  # the library's own error would quote the value
            raise FlueError("mcp_unavailable", f"the header {name} holds a character that HTTP cannot carry; remove it")
    url = httpx2.URL((connection.url or "").strip())
    if url.scheme not in ("http", "https") or not url.host:
        raise FlueError("mcp_unavailable", "its url must start with http:// or https://; correct it")
    return url
