"""What the wire protocols share: post a request, then read events until the turn is complete."""

import asyncio
import os
from abc import abstractmethod
from collections.abc import Callable, Generator
from typing import Any

import msgspec

from flue import __version__
from flue.errors import FlueError
from flue.messages import Message
from flue.models import http
from flue.models.draft import Draft
from flue.models.failures import ProviderError, classify
from flue.models.model import Model, Request
from flue.models.sse import EventParser
from flue.text import from_json, one_line, to_json

Json = dict[str, Any]
Reader = Generator[None, bytes, None]

_ERROR_BYTES = 2**16
_IDLE_SECONDS = 120.0
_FIRST_EVENT_FACTOR = 5  # a long prompt or hidden reasoning comes before the first event


class Endpoint(msgspec.Struct, frozen=True):
    base_url: str
    key: str = ""
    headers: dict[str, str] = {}


class WireModel(Model):
    """A protocol says how a request is written and how its events are read; the rest is here."""

    def __init__(self, name: str, endpoint: Endpoint) -> None:
        self.name, self.id, self.endpoint = name, name.partition("/")[2], endpoint
        self._converted: dict[int, tuple[Message, Any]] = {}
        self._idle_seconds = _idle_seconds()

    @abstractmethod
    def write(self, request: Request) -> tuple[str, dict[str, str], Json]:
        """The path, headers and body."""

    @abstractmethod
    def read(self, draft: Draft) -> Reader:
        """Is sent each event's data, and empty bytes at the stream's end. Returns when the turn is complete."""

    def converted(self, request: Request, convert: Callable[[Message], Any]) -> list[Any]:
        """Each message as `convert` gives it. It is converted once, not once per turn."""
        known = self._converted
        self._converted = {id(m): known.get(id(m)) or (m, convert(m)) for m in request.messages}
        return [self._converted[id(message)][1] for message in request.messages]

    async def answer(self, request: Request, draft: Draft) -> None:
        path, headers, body = self.write(request)
        headers = {"content-type": "application/json", "user-agent": f"flue/{__version__}"} | headers
        post = http.request("POST", self.endpoint.base_url + path, headers | self.endpoint.headers, to_json(body))
        try:
            async with asyncio.timeout(self._idle_seconds * _FIRST_EVENT_FACTOR) as idle, post as response:
                if response.status != 200:
                    raise classify(response.status, response.headers, _loose(await response.read_all(_ERROR_BYTES)))
                await self._read_events(response, self.read(draft), idle)
        except TimeoutError:
            raise ProviderError("the stream stalled; FLUE_IDLE_TIMEOUT sets how long to wait", "transient") from None

    async def _read_events(self, response: http.Response, reader: Reader, idle: asyncio.Timeout) -> None:
        parser, start, seen = EventParser(), b"", False
        next(reader)
        try:
            while True:
                received = await response.read()
                if events := parser.feed(received):
                    seen = True
                    for data in filter(None, events):
                        reader.send(data)
                    idle.reschedule(asyncio.get_running_loop().time() + self._idle_seconds)
                elif not seen:
                    start = (start + received)[:_ERROR_BYTES]
                if not received:
                    break
            if start and not seen and "event-stream" not in response.headers.get("content-type", ""):
                words = one_line(start.decode(errors="replace"), 200)
                raise ProviderError(f"the answer is not an event stream; check the base URL. It began: {words}")
            reader.send(b"")
        except StopIteration:
            return
        except (ValueError, TypeError, AttributeError, LookupError, RecursionError) as error:
            raise ProviderError(f"the stream held a malformed event: {error}", "transient") from None
        raise broke_off()


def broke_off() -> ProviderError:
    return ProviderError("the stream ended before the reply was complete", "transient")


def raw(value: Any) -> msgspec.Raw:
    return msgspec.Raw(to_json(value))


def _loose(body: bytes) -> Any:
    try:
        return from_json(body)
    except ValueError:
        return body.decode(errors="replace")


def _idle_seconds() -> float:
    try:
        if (seconds := float(os.environ.get("FLUE_IDLE_TIMEOUT") or _IDLE_SECONDS)) > 0:
            return seconds
    except ValueError:
        pass
    raise FlueError("config_invalid", "FLUE_IDLE_TIMEOUT must be a number of seconds above 0; correct or unset it")
