"""The SDK's client, connected to a child process."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

import anyio
from mcp import Client, types
from mcp.shared.message import SessionMessage

from flue._util.stdio import Peer
from flue._util.text import to_json
from flue.errors import FlueError
from flue.mcp.failures import describe, unavailable
from flue.mcp.session import NewClient


class StdioTransport:
    def __init__(self, peer: Peer) -> None:
        self.last_status: int | None = None
        self._peer = peer

    @asynccontextmanager
    async def connect(self, new_client: NewClient) -> AsyncIterator[Client]:
        # The older handshake comes first, because the newer protocol's probe hangs or kills servers on old SDKs.
        async with AsyncExitStack() as stack:
            try:
                client = await stack.enter_async_context(new_client(_streams(self._peer), "legacy"))
            except Exception:
                client = await stack.enter_async_context(new_client(_streams(self._peer), "auto"))
            yield client

    def explain(self, error: BaseException) -> FlueError:
        return unavailable(self._peer.explain(describe(error)))

    @property
    def closed(self) -> bool:
        return self._peer.ended.is_set()


@asynccontextmanager
async def _streams(peer: Peer) -> AsyncIterator[tuple[Any, Any]]:
    """The streams from which the SDK reads the child's messages, and to which it writes its own."""
    to_client, from_server = anyio.create_memory_object_stream[SessionMessage | Exception]()
    to_server, from_client = anyio.create_memory_object_stream[SessionMessage]()

    async def read() -> None:
        with to_client:
            while (message := await peer.receive()) is not None:
                try:
                    await to_client.send(_parse(message))
                except anyio.BrokenResourceError:
                    return

    async def write() -> None:
        async for item in from_client:
            await peer.send(item.message.model_dump(mode="json", by_alias=True, exclude_unset=True))

    with from_server, to_server, from_client:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(read)
            tasks.start_soon(write)
            yield from_server, to_server
            tasks.cancel_scope.cancel()


def _parse(message: dict[str, Any]) -> SessionMessage | Exception:
    match message:
        case {"result": {"tools": [*tools]}}:
            # The SDK would refuse the whole list if one tool's schema did not say "object".
            for tool in tools:
                if isinstance(tool, dict) and isinstance(schema := tool.get("inputSchema") or {}, dict):
                    tool["inputSchema"] = {"type": "object"} | schema
                    tool.pop("outputSchema", None)  # flue does not use it
    try:
        return SessionMessage(types.jsonrpc_message_adapter.validate_json(to_json(message), by_name=False))
    except ValueError as error:
        if "method" in message or not isinstance(message.get("id"), int | str):
            return error
    # This is a malformed answer. Turn it into an error, or its request would wait in vain.
    problem = types.ErrorData(code=types.PARSE_ERROR, message="the server's answer is not valid JSON-RPC")
    return SessionMessage(types.JSONRPCError(jsonrpc="2.0", id=message["id"], error=problem))
