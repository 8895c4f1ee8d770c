"""The line to a running harness: our requests to it, and its messages to us, one at a time and in order."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar

import msgspec

from flue._util.redaction import log
from flue._util.stdio import Peer
from flue._util.text import to_json
from flue.acp.client.sdk import Connection, RequestError
from flue.acp.client.wire import LOGIN_REQUIRED, PERMISSION, READ, UPDATE, WRITE, Ending, permission_answer
from flue.errors import ErrorType, FlueError

T = TypeVar("T")
Handler = Callable[[str, Any], Awaitable[Any]]

_ARGUMENTS_SECONDS = 0.2
_CANCEL_SECONDS = 0.3
_LONGEST_SETTLING = 5.0


class _Incoming(NamedTuple):
    method: str
    params: Any
    answer: "asyncio.Future[Any] | None"


class AcpConnection:
    def __init__(self, peer: Peer, name: str) -> None:
        self.peer, self.name = peer, name
        self.session_id: str | None = None
        self._inbox: asyncio.Queue[_Incoming | None] = asyncio.Queue()
        self._in_turn = False
        self._connection = Connection(self._receive, peer)

    async def request(
        self, method: str, params: dict[str, Any], shape: type[T], failure: ErrorType, advice: str = ""
    ) -> T:
        """Its answer, or a FlueError of the type `failure`, with `advice` if the harness refused."""
        started = time.monotonic()
        try:
            return msgspec.convert(await self._connection.send_request(method, params) or {}, shape)
        except RequestError as error:
            data = error.data if isinstance(error.data, str | None) else to_json(error.data).decode()
            said = f"{self.name} answered {method} with an error: {error} {data or ''}".strip()
            if error.code == LOGIN_REQUIRED and "auth" in said.lower():
                raise FlueError("harness_unavailable", f"{said}. Start it yourself once, and log in") from None
            raise FlueError(failure, f"{said}. {advice}" if advice else said, {"code": error.code}) from None
        except ConnectionError:
            ended: ErrorType = "harness_unavailable" if method == "initialize" else "harness_failed"
            raise FlueError(ended, self.peer.explain(f"{self.name} ended before it answered {method}")) from None
        except msgspec.ValidationError as error:
            raise FlueError(failure, f"{self.name} answered {method} with something that is not ACP: {error}") from None
        finally:
            log.debug("%s: %s took %.0f ms", self.name, method, (time.monotonic() - started) * 1000)

    async def prompt(self, blocks: list[dict[str, str]], handle: Handler, check: Callable[[], None]) -> Ending:
        """Run one turn. If it is cancelled, or `check` raises after a message, the harness is told to stop."""
        await self.settle()
        self._in_turn = True
        params = {"sessionId": self.session_id, "prompt": blocks}
        ending = asyncio.ensure_future(self.request("session/prompt", params, Ending, "harness_failed"))
        ending.add_done_callback(self._end_turn)
        try:
            while incoming := await self._inbox.get():
                await self._deliver(incoming, handle)
                check()
            return ending.result()
        finally:
            self._in_turn = False
            if not ending.done():
                await self._cancel(ending)

    async def settle(self, handle: Handler | None = None, *, quiet: float = 0) -> None:
        """Updates can come after the answer that they belong to. Take them until there are none for `quiet` s.

        Without a handler they are dropped.
        """
        await asyncio.sleep(0.001)  # lets the connection pass on what it has read
        began = heard = time.monotonic()
        while True:
            while not self._inbox.empty():
                if incoming := self._inbox.get_nowait():
                    await self._deliver(incoming, None if incoming.answer else handle)
                    heard = time.monotonic()
            if self.peer.ended.is_set() or time.monotonic() >= min(heard + quiet, began + _LONGEST_SETTLING):
                return
            await asyncio.sleep(0.005)

    async def close(self) -> None:
        await self._connection.close()

    async def _receive(self, method: str, params: Any, is_notification: bool) -> Any:
        log.debug("%s sent %s %s", self.name, method, params)
        if is_notification:
            if method == UPDATE and isinstance(params, dict):
                self._inbox.put_nowait(_Incoming(method, params, None))
            return None
        if method not in (PERMISSION, READ, WRITE):
            raise RequestError.method_not_found(method)
        match params:
            case {"toolCall": {"rawInput": {**arguments}}} if not arguments:
                await asyncio.sleep(_ARGUMENTS_SECONDS)  # opencode asks about an MCP call just before it tells them
        answer = asyncio.get_running_loop().create_future()
        if self._in_turn:
            self._inbox.put_nowait(_Incoming(method, params, answer))
        else:
            await self._deliver(_Incoming(method, params, answer), None)
        return await answer

    async def _deliver(self, incoming: _Incoming, handle: Handler | None) -> None:
        """Every request gets an answer, and without a handler it is no."""
        method, params, answer = incoming
        if answer is None:
            if handle and params.get("sessionId", self.session_id) == self.session_id:
                await handle(method, params.get("update"))
            return
        result: Any = permission_answer(None) if method == PERMISSION else RequestError.request_cancelled()
        try:
            if handle and not answer.done():
                result = await handle(method, params)
        except RequestError as error:
            result = error
        except msgspec.ValidationError as error:
            result = RequestError.invalid_params({"details": str(error)})
        finally:
            if not answer.done():
                reply = answer.set_exception if isinstance(result, RequestError) else answer.set_result
                reply(result)

    def _end_turn(self, ending: "asyncio.Future[Ending]") -> None:
        if not ending.cancelled():
            ending.exception()  # so that asyncio does not report one that came too late to matter
        self._inbox.put_nowait(None)

    async def _cancel(self, ending: "asyncio.Future[Ending]") -> None:
        try:
            await self.settle()
            with suppress(ConnectionError):
                await self._connection.send_notification("session/cancel", {"sessionId": self.session_id})
            await asyncio.wait([ending], timeout=_CANCEL_SECONDS)
        finally:
            ending.cancel()
