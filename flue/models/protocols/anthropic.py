"""Anthropic Messages."""

from typing import Any

from msgspec import Struct

from flue._util.text import from_json, to_json
from flue.interfaces.draft import Draft
from flue.interfaces.model import Request
from flue.messages import AssistantMessage, AssistantPart, Image, Reasoning, Stop, Text, Tokens, ToolCall, ToolResult
from flue.models.endpoint import Endpoint
from flue.models.failures import ProviderError, classify
from flue.models.protocols import legal, tool_schemas
from flue.models.protocols.versions import (
    NEWEST,
    always_thinks,
    claude_binds_reasoning,
    claude_takes_temperature,
    version,
)
from flue.models.protocols.wire import Inputs, Json, Reader, WireModel, broke_off, counted, ended_badly

_CACHED = {"type": "ephemeral"}
_BUDGETS = {"low": 2048, "medium": 8192, "high": 16384, "max": 32768}
_SMALLEST_BUDGET = 1024
# `max_tokens` is required. These are what each generation allows, from the newest down.
_MAX_TOKENS = (((4, 5), 64000), ((3, 7), 32000), ((3, 5), 8192), ((0, 0), 4096))
_OTHER_MAX_TOKENS = 16384
_STOPS: dict[str, Stop] = {"max_tokens": "length", "refusal": "refusal"}


class AnthropicModel(WireModel):
    def __init__(self, name: str, endpoint: Endpoint) -> None:
        super().__init__(name, endpoint)
        self._claude = claude = version(self.id, "claude")
        self.binds_reasoning = claude_binds_reasoning(claude or NEWEST)
        self._max_tokens = next(most for since, most in _MAX_TOKENS if claude >= since) if claude else _OTHER_MAX_TOKENS

    def write(self, request: Request) -> tuple[str, Json]:
        max_tokens = request.max_tokens or self._max_tokens
        thinking = self._thinking(request, max_tokens)
        is_thinking = thinking.get("thinking", {}).get("type") in ("enabled", "adaptive")
        takes_temperature = not is_thinking and (self._claude is None or claude_takes_temperature(self._claude))
        tools: list[Json] = [
            {"name": tool.name, "description": tool.description, "input_schema": tool_schemas.parameters(tool)}
            for tool in request.tools
        ]
        system = [_content(Text(request.instructions))] if request.instructions.strip() else []
        # This mark lets conversations share their start. The one at the top level follows the history's end.
        if start := system or tools:
            start[-1] |= {"cache_control": _CACHED}
        return "/messages", {
            "model": self.id,
            "stream": True,
            "max_tokens": max_tokens,
            "temperature": request.temperature if takes_temperature else None,
            "cache_control": _CACHED,
            **thinking,
            "tools": tools or None,
            "system": system or None,
            "messages": self.converted(request),
        }

    def write_inputs(self, messages: Inputs) -> list[Json]:
        results = [message for message in messages if isinstance(message, ToolResult)]
        parts = legal.images_of([result for result in results if result.is_error])  # an error must be text alone
        parts += [part for item in messages if not isinstance(item, ToolResult) for part in legal.user_parts(item)]
        return [{"role": "user", "content": [*map(_result, results), *map(_content, parts)]}]

    def write_turn(self, message: AssistantMessage, own: bool) -> list[Json]:
        return [{"role": "assistant", "content": [block for part in message.parts if (block := _said(part, own))]}]

    def read(self, draft: Draft) -> Reader:
        usage: dict[str, int] = {}
        finished = False
        while data := (yield):
            event = from_json(data, _Event)
            delta = event.delta or _NO_DELTA
            if event.type == "content_block_delta":
                _read_delta(delta, event.index, draft)
            elif event.type == "content_block_start" and event.content_block:
                _start_block(event.content_block, event.index, draft)
            elif event.type == "message_stop":
                return
            elif event.error:
                raise classify(0, {}, {"error": event.error})
            if counts := event.usage or (event.message and event.message.get("usage")):
                usage |= {name: count for name, count in counts.items() if isinstance(count, int) and count}
                draft.tokens = _tokens(usage)
            if delta.stop_reason:
                finished, draft.stop = True, _stop(delta.stop_reason)
        if not finished:
            raise broke_off()

    def _thinking(self, request: Request, max_tokens: int) -> Json:
        level, claude = request.thinking, self._claude
        if level is None:
            return {}
        if level == "off" and not (claude and always_thinks(self.id)):
            return {"thinking": {"type": "disabled"}}
        if claude and claude >= (4, 6):
            effort = "low" if level == "off" else level
            return {"thinking": {"type": "adaptive", "display": "summarized"}, "output_config": {"effort": effort}}
        budget = min(_BUDGETS.get(level, 0), max(max_tokens * 3 // 4, _SMALLEST_BUDGET))
        if not _SMALLEST_BUDGET <= budget < max_tokens or not self._may_think(request):
            return {}
        return {"thinking": {"type": "enabled", "budget_tokens": budget}}

    def _may_think(self, request: Request) -> bool:
        """With a budget, a tool loop must open with a thinking block. One that does not is finished without."""
        opening = None
        for message in reversed(request.messages):
            if isinstance(message, AssistantMessage):
                if not message.calls:
                    break
                opening = message
        if opening is None:
            return True
        is_signed = any(isinstance(part, Reasoning) and part.vendor for part in opening.parts)
        return is_signed and self.owns(opening, request)


def _content(part: Text | Image) -> Json:
    if isinstance(part, Text):
        return {"type": "text", "text": part.text}
    return {"type": "image", "source": {"type": "base64", "media_type": part.media_type, "data": part.data}}


def _result(result: ToolResult) -> Json:
    block, text = {"type": "tool_result", "tool_use_id": legal.call_id(result.call_id)}, legal.result_text(result)
    if result.is_error:
        return block | {"content": text, "is_error": True}
    return block | {"content": [_content(Text(text)), *map(_content, result.images)] if result.images else text}


def _said(part: AssistantPart, own: bool) -> Json | None:
    match part:
        case Text() if part.text.strip():
            return _content(part)
        case ToolCall():
            id, name = legal.call_id(part.id), legal.tool_name(part.name)
            return {"type": "tool_use", "id": id, "name": name, "input": part.input}
        case Reasoning(vendor={"signature": signature}) if own:
            return {"type": "thinking", "thinking": part.text, "signature": signature}
        case Reasoning(vendor={"redacted": data}) if own:
            return {"type": "redacted_thinking", "data": data}
    return None


class _Piece(Struct, gc=False):
    """A delta, or the start of a block."""

    type: str | None = None
    text: str | None = None
    thinking: str | None = None
    signature: str | None = None
    data: str | None = None
    id: str | None = None
    name: str | None = None
    input: Any = None
    partial_json: str | None = None
    stop_reason: str | None = None


class _Event(Struct, gc=False):
    type: str | None = None
    index: int | None = None
    delta: _Piece | None = None
    content_block: _Piece | None = None
    message: Json | None = None
    usage: Json | None = None
    error: Any = None


_NO_DELTA = _Piece()


def _start_block(start: _Piece, slot: int | None, draft: Draft) -> None:
    if start.type == "tool_use":
        draft.call(slot, start.id, start.name, to_json(start.input).decode() if start.input else "")
    elif start.type == "redacted_thinking" and start.data:
        draft.reasoning("", slot).vendor = {"redacted": start.data}
    elif start.type in ("text", "thinking"):
        _read_delta(start, slot, draft)


def _read_delta(delta: _Piece, slot: int | None, draft: Draft) -> None:
    if delta.text:
        draft.text(delta.text, slot)
    elif delta.partial_json:
        draft.call(slot, arguments=delta.partial_json)
    elif delta.thinking or delta.signature:
        block = draft.reasoning(delta.thinking or "", slot)
        if delta.signature:
            block.vendor = {"signature": (block.vendor or {}).get("signature", "") + delta.signature}


def _stop(reason: str) -> Stop:
    if reason == "model_context_window_exceeded":
        raise ProviderError("the reply ran into the end of the context window", "overflow")
    if reason in ("pause_turn", "schema_enforcement_failed"):
        raise ended_badly(f"the stop reason {reason!r}")
    return _STOPS.get(reason, "end")


def _tokens(usage: dict[str, int]) -> Tokens:
    cached, written = usage.get("cache_read_input_tokens", 0), usage.get("cache_creation_input_tokens", 0)
    return counted(usage.get("input_tokens", 0) + cached + written, usage.get("output_tokens", 0), cached, written)
