"""What the wire protocols share: post a request, then read events until the turn is complete."""

import time
from abc import abstractmethod
from collections.abc import Generator, Iterable, Sequence
from itertools import groupby
from typing import Any

from msgspec import Raw

from flue._util.text import from_json, one_line, to_json
from flue.inputs import seconds_from
from flue.interfaces.draft import Draft
from flue.interfaces.model import Model, Request
from flue.messages import AssistantMessage, Message, Reasoning, Tokens, ToolResult, UserMessage
from flue.models import http
from flue.models.endpoint import Endpoint
from flue.models.failures import ProviderError, classify
from flue.models.http.sse import EventParser

Json = dict[str, Any]
Reader = Generator[None, bytes, None]
Inputs = Sequence[UserMessage | ToolResult]

_ERROR_BYTES = 2**16
_MOST_TOKENS = 2**32
_IDLE_SECONDS = 120.0
_PATIENCE = 5  # times the idle limit: a model is silent while it reads a long prompt, or reasons unseen


class WireModel(Model):
    """A protocol says how a request is written and how its events are read; the rest is here."""

    binds_reasoning = False
    """Whether reasoning is valid only under the instructions, tools and history that it was made under."""

    def __init__(self, name: str, endpoint: Endpoint) -> None:
        self.name, self.id, self.endpoint = name, name.partition("/")[2], endpoint
        self._last: tuple[str, tuple[Message, ...], list[Raw]] = ("", (), [])
        self._idle_seconds = seconds_from("FLUE_IDLE_TIMEOUT", _IDLE_SECONDS)

    @abstractmethod
    def write(self, request: Request) -> tuple[str, Json]:
        """The path and the body. Fields that are None are not sent."""

    @abstractmethod
    def write_inputs(self, messages: Inputs) -> list[Json]:
        """All that lies between two turns of the model: tool results first, then the user's messages."""

    @abstractmethod
    def write_turn(self, message: AssistantMessage, own: bool) -> list[Json]:
        """A turn of the model. Its reasoning and signatures may be sent back only if it is `own`."""

    @abstractmethod
    def read(self, draft: Draft) -> Reader:
        """Is sent each event's data, and empty bytes at the stream's end. Returns when the turn is complete."""

    def owns(self, message: AssistantMessage, request: Request) -> bool:
        if self.binds_reasoning and (not message.binding or message.binding != request.binding):
            return False
        return message.model == self.name

    def converted(self, request: Request) -> list[Raw]:
        """The history as encoded JSON. While a request extends the last one, only what is new is converted."""
        binding, messages = request.binding if self.binds_reasoning else "", tuple(request.messages)
        last_binding, known, items = self._last
        new = messages[len(known) :]
        extends = binding == last_binding and messages[: len(known)] == known
        if not extends or (new and not isinstance(new[0], AssistantMessage)):  # new inputs may merge with old ones
            new, items = messages, []
        fresh: list[Json] = []
        for _, group in groupby(new, lambda message: isinstance(message, AssistantMessage)):
            inputs = []
            for message in group:
                if isinstance(message, AssistantMessage):
                    fresh += self.write_turn(message, self.owns(message, request))
                else:
                    inputs.append(message)
            fresh += self.write_inputs(inputs) if inputs else ()
        items = items + [Raw(to_json(item)) for item in fresh]
        self._last = binding, messages, items
        return items

    async def prepare(self) -> None:
        await self.endpoint.prepare()
        http.warm_up(self.endpoint.base_url)

    async def answer(self, request: Request, draft: Draft) -> None:
        path, body = self.write(request)
        post = await self.endpoint.build_request(path, present(body))
        watch = _StallWatch(self._idle_seconds, draft)
        seconds = self._idle_seconds * _PATIENCE
        try:
            async with http.request("POST", post.url, post.headers, post.body, seconds=seconds) as response:
                await check_status(response, self.endpoint)
                await self._read_events(response, draft, watch)
        except TimeoutError:
            raise ProviderError("the stream stalled; FLUE_IDLE_TIMEOUT sets how long to wait", "transient") from None

    async def _read_events(self, response: http.Response, draft: Draft, watch: "_StallWatch") -> None:
        parser, reader, start, seen = EventParser(), self.read(draft), b"", False
        next(reader)
        while True:
            received = await response.read()
            if events := parser.feed(received):
                if feed(reader, filter(None, events)):
                    return
                seen = True
                response.deadline = watch.next_deadline()
            elif not seen:
                start = (start + received)[:_ERROR_BYTES]
            if not received:
                break
        if start and not seen and "event-stream" not in response.headers.get("content-type", ""):
            words = one_line(start.decode(errors="replace"), 200)
            raise ProviderError(f"the answer is not an event stream; check the base URL. It began: {words}")
        if not feed(reader, [b""]):
            raise broke_off()


class _StallWatch:
    """Once the reply flows, events must keep coming. Events that add nothing, such as pings, buy only so much time."""

    def __init__(self, idle: float, draft: Draft) -> None:
        self._idle, self._blocks = idle, draft.blocks
        self._size, self._grew = 0, time.monotonic()

    def next_deadline(self) -> float:
        """Called whenever events have come."""
        now, size = time.monotonic(), sum(len(block.pieces) for block in self._blocks)
        if size != self._size:
            self._size, self._grew = size, now
        latest = self._grew + self._idle * _PATIENCE
        flowing = self._blocks and self._blocks[-1].kind is not Reasoning and any(self._blocks[-1].pieces)
        return min(now + self._idle, latest) if flowing else latest


def feed(reader: Reader, events: Iterable[bytes]) -> bool:
    """Whether the events complete the turn."""
    try:
        for data in events:
            reader.send(data)
    except StopIteration:
        return True
    except (ValueError, TypeError, AttributeError, LookupError, ArithmeticError, RecursionError) as error:
        raise ProviderError(f"the stream held a malformed event: {error}", "transient") from None
    return False


async def check_status(response: http.Response, endpoint: Endpoint) -> None:
    if response.status != 200:
        body = await response.read_all(_ERROR_BYTES)
        try:
            problem = from_json(body)
        except ValueError:
            problem = body.decode(errors="replace")
        raise classify(response.status, response.headers, problem, endpoint.key)


def counted(*counts: float | None, cost: float | None = None) -> Tokens:
    """Usage as a server reports it, in the order of `Tokens`. Nonsense is no count: it would corrupt the cost limit."""
    numbers = [count or 0 for count in counts]
    if not all(0 <= number < _MOST_TOKENS for number in (*numbers, cost or 0)):
        return Tokens()
    input, output, cached, written = map(int, numbers)
    return Tokens(input, output, cached, written, cost)


def broke_off() -> ProviderError:
    return ProviderError("the stream ended before the reply was complete", "transient")


def ended_badly(reason: str) -> ProviderError:
    return ProviderError(f"the provider ended the reply with {one_line(reason, 200)}", "transient")


def present(fields: Json) -> Json:
    return {name: value for name, value in fields.items() if value is not None}
