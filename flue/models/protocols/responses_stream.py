"""The events of a Responses stream."""

from collections.abc import Hashable
from typing import Any

from msgspec import Struct, convert

from flue._util.text import from_json
from flue.interfaces.draft import Block, Draft
from flue.models.failures import classify
from flue.models.protocols import stops
from flue.models.protocols.reading import Json, Reader, StreamEnd, counted, present, summary

_REASONING_DELTAS = ("response.reasoning_summary_text.delta", "response.reasoning_text.delta")
_ENDINGS = ("response.completed", "response.incomplete", "response.failed")
_OWN_ITEMS = ("message", "reasoning", "function_call")
_ITEMS_FOR_THE_CLIENT = (
    *("computer_call", "local_shell_call", "apply_patch_call"),
    *("custom_tool_call", "mcp_approval_request"),
)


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
    output: list[Json] | None = None
    usage: Json | None = None
    incomplete_details: Json | None = None
    error: Any = None


class _Event(Struct, gc=False):
    type: str | None = None
    delta: Any = None
    output_index: int | None = None
    item_id: str | None = None
    item: Json | None = None
    response: _Response | None = None
    error: Any = None


def read_events(draft: Draft) -> Reader:
    open_blocks: dict[Hashable, Block] = {}
    while (data := (yield)) not in (b"", b"[DONE]"):
        event = from_json(data, _Event)
        kind = event.type
        slot = event.item_id if event.output_index is None else event.output_index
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
            if slot is None:
                slot = item.get("id") or item.get("call_id")
            if kind == "response.output_item.done":
                _finish_item(item, slot, draft, open_blocks.pop(slot, None))
            elif item.get("type") in _OWN_ITEMS:
                open_blocks[slot] = _open(convert(item, _Item), slot, draft)
        elif kind in _ENDINGS:
            _finish(kind, event.response or _Response(), draft)
            return StreamEnd()
        elif kind == "error" or event.error:
            raise classify(0, {}, from_json(data))
    raise stops.broke_off()


def _finish_item(item: Json, slot: Hashable, draft: Draft, opened: Block | None = None) -> None:
    kind = item.get("type")
    if kind in _OWN_ITEMS:
        _close(convert(item, _Item), slot, draft, opened)
    elif kind in _ITEMS_FOR_THE_CLIENT or item.get("execution") == "client":
        # The server would refuse to get this item back without its result.
        draft.provider_block(summary(kind, "not run, because flue runs only its own tools"))
    elif kind:
        detail = item.get("action") or item.get("arguments") or item.get("queries") or item.get("code")
        draft.provider_block(summary(item.get("name") or kind, detail), item)


def _open(item: _Item, slot: Hashable, draft: Draft) -> Block:
    if item.type == "function_call":
        return draft.call(slot, item.call_id, item.name)
    if item.type == "reasoning":
        return draft.reasoning("", slot)
    return draft.text("", slot)


def _close(item: _Item, slot: Hashable, draft: Draft, opened: Block | None) -> None:
    """The finished item fills in whatever did not come as deltas."""
    # An open call stays the same call, even if a gateway has changed its id.
    block = opened if opened and opened.id and opened.name == item.name else _open(item, slot, draft)
    contents = [*(item.summary or ()), *(item.content or ())]
    missing = "" if any(block.pieces) else "".join(content.text or content.refusal or "" for content in contents)
    if item.type == "reasoning":
        draft.reasoning(missing, slot).vendor = _reasoning(item)
        return
    if item.type == "message":
        draft.text(missing, slot)
    elif item.arguments:
        draft.set_arguments(block, item.arguments)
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
        cached = details.get("cached_tokens")
        written = details.get("cache_write_tokens")
        draft.tokens = counted(usage.get("input_tokens"), usage.get("output_tokens"), cached, written)
    if kind == "response.failed" or response.status == "failed":
        raise classify(0, {}, {"error": response.error})
    items = response.output or []
    if not draft.blocks:
        for index, item in enumerate(items):
            _finish_item(item, index, draft)
    _fill_gaps([convert(item, _Item) for item in items if item.get("type") in _OWN_ITEMS], draft)
    if kind == "response.incomplete" or response.status == "incomplete":
        stops.end_turn(draft, (response.incomplete_details or {}).get("reason") or "max_output_tokens")
    elif response.status not in (None, "", "in_progress"):
        stops.end_turn(draft, str(response.status))


def _fill_gaps(items: list[_Item], draft: Draft) -> None:
    """Some servers give a call's arguments, or encrypted reasoning, only in the last event."""
    encrypted = {item.id: item.encrypted_content for item in items if item.encrypted_content}
    arguments = {(item.call_id, item.name): item.arguments for item in items if item.arguments}
    for block in draft.blocks:
        if block.vendor is None:  # its item was never closed
            if whole := arguments.get((block.id, block.name)):
                draft.set_arguments(block, whole)
        elif content := encrypted.get(block.vendor.get("id")):
            block.vendor.setdefault("encrypted_content", content)
