"""The events of a Responses stream."""

from collections.abc import Hashable
from typing import Any

from msgspec import Struct

from flue._util.text import from_json
from flue.interfaces.draft import Block, Draft
from flue.models.failures import classify
from flue.models.protocols.wire import Json, Reader, broke_off, counted, ended_badly, present

_REASONING_DELTAS = ("response.reasoning_summary_text.delta", "response.reasoning_text.delta")
_ENDINGS = ("response.completed", "response.incomplete", "response.failed")


class _Content(Struct):
    type: str | None = None
    text: str | None = None
    refusal: str | None = None


class _Item(Struct):
    type: str | None = None
    id: str | None = None
    call_id: str | None = None
    name: str | None = None
    arguments: str | None = None
    phase: str | None = None
    content: list[_Content] | None = None
    summary: list[_Content] | None = None
    encrypted_content: str | None = None


class _Response(Struct):
    status: str | None = None
    output: list[_Item] | None = None
    usage: Json | None = None
    incomplete_details: Json | None = None
    error: Any = None


class _Event(Struct, gc=False):
    type: str | None = None
    delta: Any = None
    output_index: int | None = None
    item_id: str | None = None
    item: _Item | None = None
    response: _Response | None = None
    error: Any = None


def read_events(draft: Draft) -> Reader:
    while (data := (yield)) not in (b"", b"[DONE]"):
        event = from_json(data, _Event)
        kind, slot = event.type, event.item_id if event.output_index is None else event.output_index
        if isinstance(piece := event.delta, str):
            if kind == "response.output_text.delta":
                draft.text(piece, slot)
            elif kind in _REASONING_DELTAS:
                draft.reasoning(piece, slot)
            elif kind == "response.function_call_arguments.delta":
                draft.call(slot, arguments=piece)
            elif kind == "response.refusal.delta":
                draft.text(piece, slot)
                draft.stop = "refusal"
        elif item := event.item:
            slot = item.id or item.call_id if slot is None else slot
            (_close if kind == "response.output_item.done" else _open)(item, slot, draft)
        elif kind in _ENDINGS:
            return _finish(kind, event.response or _Response(), draft)
        elif kind == "error" or event.error:
            raise classify(0, {}, from_json(data))
    raise broke_off()


def _open(item: _Item, slot: Hashable, draft: Draft) -> Block | None:
    if item.type == "function_call":
        return draft.call(slot, item.call_id, item.name)
    if item.type == "reasoning":
        return draft.reasoning("", slot)
    return draft.text("", slot) if item.type == "message" else None


def _close(item: _Item, slot: Hashable, draft: Draft) -> None:
    """The finished item fills in whatever did not come as deltas."""
    if (block := _open(item, slot, draft)) is None:
        return
    contents = [*(item.summary or ()), *(item.content or ())]
    missing = "" if any(block.pieces) else "".join(content.text or content.refusal or "" for content in contents)
    if item.type == "reasoning":
        draft.reasoning(missing, slot).vendor = _reasoning(item)
        return
    if item.type == "message":
        draft.text(missing, slot)
    elif item.arguments:
        block.pieces = [item.arguments]
    if any(content.refusal for content in contents):
        draft.stop = "refusal"
    block.vendor = present({"id": item.id, "phase": item.phase}) or None


def _reasoning(item: _Item) -> Json:
    def parts(contents: list[_Content] | None) -> list[Json]:
        return [{"type": content.type, "text": content.text} for content in contents or ()]

    kept = {"id": item.id, "summary": parts(item.summary), "content": parts(item.content) or None}
    return present({"type": "reasoning", **kept, "encrypted_content": item.encrypted_content or None})


def _finish(kind: str, response: _Response, draft: Draft) -> None:
    if usage := response.usage:
        details = usage.get("input_tokens_details") or {}
        cache = details.get("cached_tokens"), details.get("cache_write_tokens")
        draft.tokens = counted(usage.get("input_tokens"), usage.get("output_tokens"), *cache)
    if kind == "response.failed" or response.status == "failed":
        raise classify(0, {}, {"error": response.error})
    items = response.output or ()
    if not draft.blocks:
        for index, item in enumerate(items):
            _close(item, index, draft)
    secrets = {item.id: item.encrypted_content for item in items if item.encrypted_content}
    for block in draft.blocks:
        if block.vendor and (secret := secrets.get(block.vendor.get("id"))):  # Azure may give it only here
            block.vendor.setdefault("encrypted_content", secret)
    if kind == "response.incomplete" or response.status == "incomplete":
        reason = (response.incomplete_details or {}).get("reason") or "max_output_tokens"
        if reason not in ("max_output_tokens", "content_filter"):
            raise ended_badly(f"the reason {reason!r}")
        draft.stop = "refusal" if reason == "content_filter" else "length"
