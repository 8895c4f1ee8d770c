"""The events of an Anthropic Messages stream."""

from typing import Any

from msgspec import Struct

from flue._util.text import from_json, to_json
from flue.interfaces.draft import Draft
from flue.messages import Tokens, ToolCall
from flue.models.failures import ProviderError, classify
from flue.models.protocols import stops
from flue.models.protocols.reading import Json, Reader, StreamEnd, counted, present, summary


class _Delta(Struct, gc=False):
    """More of a block, or the end of the message."""

    text: str | None = None
    thinking: str | None = None
    signature: str | None = None
    partial_json: str | None = None
    citation: Json | None = None
    stop_reason: str | None = None
    stop_details: Json | None = None
    container: Json | None = None


class _Event(Struct, gc=False):
    type: str | None = None
    index: int | None = None
    delta: _Delta | None = None
    content_block: Json | None = None
    message: Json | None = None
    usage: Json | None = None
    error: Any = None


class _ProviderBlock:
    """A block that is neither text, thinking nor a call of ours. It is kept whole, whatever its type."""

    def __init__(self, start: Json) -> None:
        self._fields = start
        self._input: list[str] = []

    def add(self, delta: Json) -> None:
        if "partial_json" in delta:
            self._input.append(delta["partial_json"])
        else:
            self._fields |= {name: value for name, value in delta.items() if name != "type"}

    def close(self, draft: Draft) -> None:
        fields = self._fields
        if arguments := "".join(self._input):
            fields["input"] = ToolCall("", "", arguments).input
        content = fields.get("content")
        failure = content.get("error_code") if isinstance(content, dict) else None
        draft.provider_block(summary(fields.get("name") or fields["type"], fields.get("input") or failure), fields)


def read_events(draft: Draft) -> Reader:
    usage: dict[str, int] = {}
    open_blocks: dict[int | None, _ProviderBlock] = {}
    ending: _Delta | None = None
    while data := (yield):
        event = from_json(data, _Event)
        if event.type == "content_block_delta" and event.delta:
            if event.index in open_blocks:
                open_blocks[event.index].add(from_json(data)["delta"])
            else:
                _read_delta(event.delta, event.index, draft)
        elif event.type == "content_block_start" and event.content_block:
            if block := _start_block(event.content_block, event.index, draft):
                open_blocks[event.index] = block
        elif event.type == "content_block_stop" and event.index in open_blocks:
            open_blocks.pop(event.index).close(draft)
        elif event.type == "message_stop":
            return _finish(ending or _Delta(), draft)
        elif event.error:
            raise classify(0, {}, {"error": event.error})
        elif event.delta and event.delta.stop_reason:
            ending = event.delta
        if counts := event.usage or (event.message and event.message.get("usage")):
            usage |= {name: count for name, count in counts.items() if isinstance(count, int) and count}
            draft.tokens = _tokens(usage)
    if ending is None:
        raise stops.broke_off()
    return _finish(ending, draft)


def _start_block(start: Json, slot: int | None, draft: Draft) -> _ProviderBlock | None:
    match start:
        case {"type": "tool_use"}:
            arguments = to_json(start["input"]).decode() if start.get("input") else ""
            draft.call(slot, str(start.get("id") or ""), str(start.get("name") or ""), arguments)
        case {"type": "redacted_thinking"}:
            if start.get("data"):
                draft.reasoning("", slot).vendor = {"redacted": start["data"]}
        case {"type": "text" | "thinking"}:
            _read_delta(from_json(to_json(start), _Delta), slot, draft)
        case {"type": str()}:
            return _ProviderBlock(start)
    return None


def _read_delta(delta: _Delta, slot: int | None, draft: Draft) -> None:
    if delta.text:
        draft.text(delta.text, slot)
    elif delta.partial_json:
        draft.call(slot, arguments=delta.partial_json)
    elif delta.citation:
        block = draft.text("", slot)
        block.vendor = block.vendor or {"citations": []}
        block.vendor["citations"].append(delta.citation)
    elif delta.thinking or delta.signature:
        block = draft.reasoning(delta.thinking or "", slot)
        if delta.signature:
            block.vendor = {"signature": (block.vendor or {}).get("signature", "") + delta.signature}


def _finish(ending: _Delta, draft: Draft) -> StreamEnd:
    if ending.stop_reason == "pause_turn":
        if any(block.kind is ToolCall for block in draft.blocks):  # their results continue the turn
            return StreamEnd()
        return StreamEnd(resume=present({"container": (ending.container or {}).get("id")}))
    if ending.stop_reason == "model_context_window_exceeded":
        raise ProviderError("the reply ran into the end of the context window", "overflow")
    if ending.stop_reason:
        details = ending.stop_details or {}
        stops.end_turn(draft, ending.stop_reason, details.get("explanation") or details.get("category"))
    return StreamEnd()


def _tokens(usage: dict[str, int]) -> Tokens:
    cached = usage.get("cache_read_input_tokens", 0)
    written = usage.get("cache_creation_input_tokens", 0)
    return counted(usage.get("input_tokens", 0) + cached + written, usage.get("output_tokens", 0), cached, written)
