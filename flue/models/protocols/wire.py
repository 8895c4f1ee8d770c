"""What the wire protocols share: post a request, then read events until the turn is complete."""

import time
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any

from msgspec import Raw
from msgspec.structs import replace

from flue._util.text import from_json, one_line, to_json
from flue.inputs import seconds_from
from flue.interfaces.draft import Draft
from flue.interfaces.model import Model, Request
from flue.messages import AssistantMessage, Document, Message, Text, Tokens, ToolCall, ToolResult, UserMessage
from flue.models import http
from flue.models.endpoint import Endpoint
from flue.models.failures import ProviderError, classify
from flue.models.http.sse import EventParser
from flue.models.profiles import USUAL_WINDOWS, Profile, allows
from flue.models.protocols.reading import Json, Reader, StreamEnd, feed, present
from flue.models.protocols.stops import broke_off

Inputs = Sequence[UserMessage | ToolResult]

_CONVERSIONS_KEPT = 4  # subagents and nested runs share the model of their parent, which waits for them
_ERROR_BYTES = 2**16
_IDLE_SECONDS = 120.0
_SILENCE_FACTOR = 5  # times the idle limit: a model is silent while it reads a long prompt, or reasons unseen
_MOST_PAUSES = 20
_OLLAMA_PORT = ":11434/"


class WireModel(Model):
    """A subclass says how a request is written and how its events are read."""

    def __init__(
        self,
        name: str,
        endpoint: Endpoint,
        profile: Profile,
        extras: Sequence[Mapping[str, Any]] = (),
        headers: Mapping[str, str] | None = None,
    ) -> None:
        """`extras` and `headers` come from the config. Those of a request win over them."""
        self.name = name
        self.id = name.partition("/")[2]
        self.endpoint = endpoint
        self.profile = profile
        self._extras = extras
        self._headers = dict(headers or {})
        self._tried: list[object] = []
        """The adaptations that have been made to the profile."""
        self._conversions: dict[int, tuple[object, tuple[Message, ...], list[Raw]]] = {}
        """The last conversion of each recent history, by the `id` of its first message. The oldest is first."""
        self._idle_seconds = seconds_from("FLUE_IDLE_TIMEOUT", _IDLE_SECONDS)

    @abstractmethod
    def write(self, request: Request) -> tuple[str, Json]:
        """The path and the body. Fields that are None are not sent."""

    @abstractmethod
    def write_inputs(self, messages: Inputs) -> list[Json]:
        """The messages between two turns of the model: tool results first, then the user's messages."""

    @abstractmethod
    def write_turn(self, message: AssistantMessage, own: bool) -> list[Json]:
        """A turn of the model. `own` says whether this model may get the turn's reasoning and signatures back."""

    @abstractmethod
    def read(self, draft: Draft) -> Reader:
        """A reader that writes one response into `draft`."""

    def resumed(self, request: Request, draft: Draft) -> Request:
        """The request that continues a turn which the provider has paused."""
        return request

    async def prepare(self) -> None:
        await self.endpoint.prepare()

    async def answer(self, request: Request, draft: Draft) -> None:
        self._check_limits(request)
        try:
            end = await self._respond(request, draft)
            pauses = 0
            while end.resume is not None:
                pauses += 1
                if pauses > _MOST_PAUSES:
                    raise ProviderError(f"the provider paused one turn over {_MOST_PAUSES} times; ask for less at once")
                end = await self._resume(request, draft, end.resume)
            await self._check_for_cut(request, draft.tokens, end)
        except TimeoutError:
            raise ProviderError("the stream stalled; FLUE_IDLE_TIMEOUT sets how long to wait", "transient") from None

    def body(self, request: Request) -> tuple[str, Json]:
        """The path and the body as they are posted, with the extra fields of the config and the request."""
        path, body = self.write(request)
        for extra in (*self._extras, request.extra):
            body = _merged(body, extra)
        return path, present(body)

    def owns(self, message: AssistantMessage, request: Request) -> bool:
        """Whether this model may get the reasoning of `message` back."""
        if self.profile.binds_reasoning and (not message.binding or message.binding != request.binding):
            return False
        return message.model == self.name

    def tool_choice(self, request: Request, thinks: bool) -> str | None:
        """`required`, `none` or a tool's name, as far as the model takes that. None leaves the choice to the model."""
        choice = request.tool_choice
        if choice in (None, "auto") or not (request.tools or request.provider_tools):
            return None
        return choice if choice == "none" or allows(self.profile.forced_calls, thinks) else None

    def converted(self, request: Request) -> list[Raw]:
        """The history as encoded JSON. While a request extends an earlier one, only the new messages are converted."""
        conditions = (self.profile, request.binding if self.profile.binds_reasoning else "")
        messages = tuple(request.messages)
        key = id(messages[0]) if messages else 0
        last_conditions, known, items = self._conversions.pop(key, (None, (), []))
        new = messages[len(known) :]
        extends = conditions == last_conditions and messages[: len(known)] == known
        if not extends or (new and not isinstance(new[0], AssistantMessage)):  # new inputs may merge with old ones
            new = messages
            items = []
        written: list[Json] = []
        for _, group in groupby(new, lambda message: isinstance(message, AssistantMessage)):
            inputs = []
            for message in group:
                if isinstance(message, AssistantMessage):
                    written += self.write_turn(message, self.owns(message, request))
                else:
                    inputs.append(message)
            if inputs:
                written += self.write_inputs(inputs)
        items = items + [Raw(to_json(item)) for item in written]
        self._conversions[key] = (conditions, messages, items)
        if len(self._conversions) > _CONVERSIONS_KEPT:
            del self._conversions[next(iter(self._conversions))]
        return items

    def _check_limits(self, request: Request) -> None:
        """Refuse what the model cannot take. Some servers would drop it without an error."""
        limit = self.profile.max_tools
        if limit is not None and len(request.tools) > limit:
            raise ProviderError(f"the model takes at most {limit} tools, not {len(request.tools)}; offer it fewer")
        if self.profile.documents is None and (document := _first_document(request)):
            raise ProviderError(f"the model cannot read the PDF {document.name}", "images")

    async def _respond(self, request: Request, draft: Draft) -> StreamEnd:
        """One response. If the server refuses an optional field, the request is sent again without that field."""
        blocks_before = len(draft.blocks)
        while True:
            profile = self.profile
            try:
                return await self._post(request, draft)
            except ProviderError as failure:
                if not failure.complaint or len(draft.blocks) > blocks_before:
                    raise
                # Another run that shares this model may have met the same refusal, and adapted already.
                if self.profile is not profile or self._adapt(request, failure, draft):
                    continue
                if failure.kind == "fatal" and failure.status in (400, 415, 422) and _first_document(request):
                    failure.kind = "images"  # servers word the refusal of a PDF in too many ways to recognize it
                raise

    async def _resume(self, request: Request, draft: Draft, fields: Json) -> StreamEnd:
        request = replace(self.resumed(request, draft), extra={**request.extra, **fields})
        earlier = draft.tokens
        draft.begin_response()
        try:
            return await self._respond(request, draft)
        finally:
            draft.tokens = _sum(earlier, draft.tokens)

    def _adapt(self, request: Request, failure: ProviderError, draft: Draft) -> bool:
        """Make the first adaptation that changes the request, and keep it for later requests. False if none does."""
        from flue.models.protocols.adaptations import adaptations_for

        profile = self.profile
        refused_body = to_json(self.body(request))
        for adaptation in adaptations_for(failure):
            if adaptation in self._tried:
                continue
            self.profile = replace(profile, **adaptation.changes)
            if to_json(self.body(request)) != refused_body:
                self._tried.append(adaptation)
                if adaptation.loses:
                    draft.notice(f"{self.name} refused the setting `{adaptation.loses}`, which is now left out")
                return True
        self.profile = profile
        return False

    async def _post(self, request: Request, draft: Draft) -> StreamEnd:
        path, body = self.body(request)
        post = await self.endpoint.build_request(path, body, self._headers_of(request))
        seconds = self._idle_seconds * _SILENCE_FACTOR
        watch = _StallWatch(self._idle_seconds, draft)
        async with http.request("POST", post.url, post.headers, post.body, seconds=seconds) as response:
            await check_status(response, self.endpoint)
            return await self._read_events(response, draft, watch)

    def _headers_of(self, request: Request) -> dict[str, str]:
        return {name.lower(): value for name, value in (*self._headers.items(), *request.headers.items())}

    async def _read_events(self, response: http.Response, draft: Draft, watch: "_StallWatch") -> StreamEnd:
        parser = EventParser()
        reader = self.read(draft)
        next(reader)
        start = b""  # of the body, for the error if it is no event stream
        has_events = False
        while True:
            received = await response.read()
            if events := parser.feed(received):
                if end := feed(reader, filter(None, events)):
                    return end
                has_events = True
                response.deadline = watch.next_deadline()
            elif not has_events:
                start = (start + received)[:_ERROR_BYTES]
            if not received:
                break
        if start and not has_events and "event-stream" not in response.headers.get("content-type", ""):
            words = one_line(start.decode(errors="replace"), 200)
            raise ProviderError(f"the answer is not an event stream; check the base URL. It began: {words}")
        if end := feed(reader, [b""]):
            return end
        raise broke_off()

    async def _check_for_cut(self, request: Request, used: Tokens, end: StreamEnd) -> None:
        url = self.endpoint.base_url
        is_ollama = end.from_ollama or self.profile.cuts_prompts or _OLLAMA_PORT in url
        # Only Chat Completions shows that the server is Ollama. Elsewhere, the sign is a prompt that fills a window.
        may_be_ollama = end.from_ollama is None and url.startswith("http://") and used.input in USUAL_WINDOWS
        if not (is_ollama or may_be_ollama):
            return
        from flue.models.protocols.ollama import CutCheck, looks_cut

        if end.from_ollama is False and not looks_cut(request, used):  # a gateway answers in Ollama's place
            return
        check = CutCheck(self.id, self.endpoint, self._headers_of(request), self._idle_seconds * _SILENCE_FACTOR)
        if is_ollama or await check.is_ollama():
            await check.verify(request, self.profile.effort(request.thinking), used)


class _StallWatch:
    """Once the reply flows, events must keep coming. Pings alone keep a stream alive only for a limited time."""

    def __init__(self, idle_seconds: float, draft: Draft) -> None:
        self._idle_seconds = idle_seconds
        self._blocks = draft.blocks
        self._pieces = 0
        self._last_growth = time.monotonic()

    def next_deadline(self) -> float:
        """Called whenever events have come."""
        now = time.monotonic()
        pieces = sum(len(block.pieces) for block in self._blocks)
        if pieces != self._pieces:
            self._pieces = pieces
            self._last_growth = now
        latest = self._last_growth + self._idle_seconds * _SILENCE_FACTOR
        is_flowing = self._blocks and self._blocks[-1].kind in (Text, ToolCall) and any(self._blocks[-1].pieces)
        return min(now + self._idle_seconds, latest) if is_flowing else latest


async def check_status(response: http.Response, endpoint: Endpoint) -> None:
    if response.status != 200:
        body = await response.read_all(_ERROR_BYTES)
        try:
            problem = from_json(body)
        except ValueError:
            problem = body.decode(errors="replace")
        raise classify(response.status, response.headers, problem, endpoint.key)


def _merged(body: Json, extra: Mapping[str, Any]) -> Json:
    """Objects are merged at every depth. Any other value replaces the body's, and None removes the field."""
    merged = dict(body)
    for name, value in extra.items():
        if value is None:
            merged.pop(name, None)
        elif isinstance(value, Mapping) and isinstance(merged.get(name), dict):
            merged[name] = _merged(merged[name], value)
        else:
            merged[name] = value
    return merged


def _first_document(request: Request) -> Document | None:
    parts = (part for message in request.messages if isinstance(message, UserMessage) for part in message.parts)
    return next((part for part in parts if isinstance(part, Document)), None)


def _sum(first: Tokens, second: Tokens) -> Tokens:
    """The protocols that pause turns report no cost."""
    return Tokens(
        first.input + second.input,
        first.output + second.output,
        first.cached + second.cached,
        first.cache_written + second.cache_written,
    )
