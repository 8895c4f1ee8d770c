"""The JSON-RPC connection to a running harness. Its messages are handled one at a time, in the order they came."""

import asyncio
import itertools
import time
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple, TypeVar

import msgspec

from flue._util.redaction import log
from flue._util.stdio import Peer
from flue._util.text import to_json
from flue.acp.client import protocol
from flue.acp.client.protocol import RequestError
from flue.errors import ErrorType, FlueError

T = TypeVar("T")
Handler = Callable[[str, Any], Awaitable[Any]]
"""Takes a method and its parameters, and gives the result or raises `RequestError`."""

_ARGUMENTS_SECONDS = 0.2
_CANCEL_SECONDS = 0.3
_LONGEST_DRAIN = 5.0


class _Incoming(NamedTuple):
    """A request or a notification from the harness."""

    method: str
    params: Any
    id: Any = None
    """None for a notification."""


class AcpConnection:
    def __init__(self, peer: Peer, name: str) -> None:
        self.peer = peer
        self.name = name
        self.session_id: str | None = None
        self._request_ids = itertools.count()
        self._responses: dict[int, asyncio.Future[dict[str, Any] | None]] = {}
        """For each of our open requests: its response, or None if the harness has ended."""
        self._inbox: asyncio.Queue[_Incoming | None] = asyncio.Queue()
        """None marks the end of a prompt."""
        self._is_prompting = False
        self._delayed: set[asyncio.Task[None]] = set()
        self._reader = asyncio.create_task(self._read())

    async def request(
        self, method: str, params: dict[str, Any], result_type: type[T], failure: ErrorType, advice: str = ""
    ) -> T:
        """Raises a FlueError of the type `failure`, which ends in `advice` if the harness answered with an error."""
        started = time.monotonic()
        response = await self._exchange(method, params)
        log.debug("%s: %s took %.0f ms", self.name, method, (time.monotonic() - started) * 1000)
        if response is None:
            type: ErrorType = "harness_unavailable" if method == "initialize" else "harness_failed"
            raise FlueError(type, self.peer.explain(f"{self.name} ended before it answered {method}"))
        try:
            if response.get("error") is None:
                return msgspec.convert(response.get("result") or {}, result_type)
            error = msgspec.convert(response["error"], protocol.Error)
        except msgspec.ValidationError as invalid:
            raise FlueError(
                failure, f"{self.name} answered {method} with something that is not ACP: {invalid}"
            ) from None
        data = error.data if isinstance(error.data, str | None) else to_json(error.data).decode()
        message = f"{self.name} answered {method} with an error: {error.message} {data or ''}".strip()
        if error.code == protocol.LOGIN_REQUIRED and "auth" in message.lower():
            raise FlueError("harness_unavailable", f"{message}. Start it yourself once, and log in")
        raise FlueError(failure, f"{message}. {advice}" if advice else message, {"code": error.code})

    async def prompt(
        self, blocks: list[dict[str, Any]], handle: Handler, check: Callable[[], None]
    ) -> protocol.PromptResult:
        """Run one turn. If it is cancelled, or `check` raises after a message, the harness is told to stop."""
        await self.drain()
        self._is_prompting = True
        params = {"sessionId": self.session_id, "prompt": blocks}
        result = asyncio.create_task(self.request("session/prompt", params, protocol.PromptResult, "harness_failed"))
        result.add_done_callback(self._mark_end_of_prompt)
        try:
            while incoming := await self._inbox.get():
                await self._deliver(incoming, handle)
                check()
            return result.result()
        finally:
            self._is_prompting = False
            if not result.done():
                await self._cancel(result)

    async def drain(self, handle: Handler | None = None, *, quiet_seconds: float = 0) -> None:
        """Take updates until none has come for `quiet_seconds`, because some come after the response they belong to.

        Without a handler they are dropped. Requests are refused.
        """
        await asyncio.sleep(0.001)  # lets the reader pass on what has arrived
        last_heard = time.monotonic()
        deadline = last_heard + _LONGEST_DRAIN
        while True:
            while not self._inbox.empty():
                if incoming := self._inbox.get_nowait():
                    await self._deliver(incoming, handle if incoming.id is None else None)
                    last_heard = time.monotonic()
            if self._reader.done() or time.monotonic() >= min(last_heard + quiet_seconds, deadline):
                return
            await asyncio.sleep(0.005)

    def close(self) -> None:
        for task in (self._reader, *self._delayed):
            task.cancel()

    async def _exchange(self, method: str, params: dict[str, Any]) -> dict[str, Any] | None:
        if self._reader.done():
            return None
        id = next(self._request_ids)
        self._responses[id] = asyncio.get_running_loop().create_future()
        try:
            await self._send(id=id, method=method, params=params)
            return await self._responses[id]
        finally:
            del self._responses[id]

    async def _send(self, **message: Any) -> None:
        await self.peer.send({"jsonrpc": "2.0", **message})

    async def _read(self) -> None:
        try:
            while message := await self.peer.receive():
                id = message.get("id")
                if "method" in message:
                    await self._accept(_Incoming(str(message["method"]), message.get("params"), id))
                elif isinstance(id, int) and (response := self._responses.get(id)) and not response.done():
                    response.set_result(message)
        finally:
            for response in self._responses.values():
                if not response.done():
                    response.set_result(None)

    async def _accept(self, incoming: _Incoming) -> None:
        method, params, id = incoming
        log.debug("%s sent %s %s", self.name, method, params)
        if id is None:
            if method == protocol.UPDATE and isinstance(params, dict):
                self._inbox.put_nowait(incoming)
        elif method not in (protocol.PERMISSION, protocol.READ, protocol.WRITE):
            error = protocol.Error(protocol.METHOD_NOT_FOUND, "Method not found", {"method": method})
            await self._send(id=id, error=error)
        elif _has_empty_arguments(params):  # opencode asks about an MCP call just before it sends the arguments
            task = asyncio.create_task(self._queue_request_later(incoming))
            self._delayed.add(task)
            task.add_done_callback(self._delayed.discard)
        else:
            await self._queue_request(incoming)

    async def _queue_request_later(self, request: _Incoming) -> None:
        await asyncio.sleep(_ARGUMENTS_SECONDS)
        await self._queue_request(request)

    async def _queue_request(self, request: _Incoming) -> None:
        if self._is_prompting:
            self._inbox.put_nowait(request)
        else:
            await self._deliver(request, None)

    async def _deliver(self, incoming: _Incoming, handle: Handler | None) -> None:
        """Every request gets a response. It is a refusal if there is no handler, or if the handler is interrupted."""
        method, params, id = incoming
        if id is None:
            if handle and params.get("sessionId", self.session_id) == self.session_id:
                await handle(method, params.get("update"))
            return
        response: dict[str, Any] = {"error": protocol.Error(protocol.CANCELLED, "Request cancelled")}
        if method == protocol.PERMISSION:
            response = {"result": protocol.permission_result(None)}
        try:
            if handle:
                response = {"result": await handle(method, params)}
        except RequestError as error:
            response = {"error": protocol.Error(error.code, str(error))}
        except msgspec.ValidationError as error:
            response = {"error": protocol.Error(protocol.INVALID_PARAMS, f"Invalid params: {error}")}
        finally:
            await self._send(id=id, **response)

    def _mark_end_of_prompt(self, result: "asyncio.Task[protocol.PromptResult]") -> None:
        if not result.cancelled():
            result.exception()  # or asyncio would log an error that came too late to matter
        self._inbox.put_nowait(None)

    async def _cancel(self, result: "asyncio.Task[protocol.PromptResult]") -> None:
        try:
            await self.drain()
            await self._send(method="session/cancel", params={"sessionId": self.session_id})
            await asyncio.wait([result], timeout=_CANCEL_SECONDS)
        finally:
            result.cancel()


def _has_empty_arguments(params: Any) -> bool:
    match params:
        case {"toolCall": {"rawInput": dict(arguments)}}:
            return not arguments
    return False
