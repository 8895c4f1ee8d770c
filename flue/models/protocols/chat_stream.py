"""The chunks of a Chat Completions stream. Every field is missing or null on some server."""

from typing import Any

from msgspec import Struct

from flue._util.text import from_json, to_json
from flue.interfaces.draft import Draft
from flue.messages import Stop, Tokens
from flue.models.failures import classify
from flue.models.protocols.wire import Json, Reader, broke_off, counted, ended_badly

_CUT = ("length", "model_length", "max_tokens", "model_context_window_exceeded")  # gateways pass on the vendor's word
_STOPS: dict[str, Stop] = {"content_filter": "refusal", **dict.fromkeys(_CUT, "length")}
_FAILURES = ("error", "abort", "network_error", "insufficient_system_resource")
_REASONING = "reasoning"


class _Delta(Struct, gc=False):
    content: str | list[Json] | None = None
    refusal: str | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None
    reasoning_details: list[Json] | None = None
    tool_calls: list[Json] | None = None


class _Choice(Struct, gc=False):
    delta: _Delta | None = None
    finish_reason: str | None = None
    error: Any = None


class _Chunk(Struct, gc=False):
    choices: list[_Choice] | None = None
    usage: Json | None = None
    x_groq: Json | None = None
    error: Any = None
    message: Any = None
    detail: Any = None


def read_chunks(draft: Draft, reports_cost: bool) -> Reader:
    finished = False
    while (data := (yield)) != b"[DONE]":
        if not data:
            if finished:
                return
            raise broke_off()
        chunk = from_json(data, _Chunk)
        if usage := chunk.usage or (chunk.x_groq and chunk.x_groq.get("usage")):
            draft.tokens = _tokens(usage, reports_cost)
        if chunk.error:
            raise classify(0, {}, {"error": chunk.error})
        if chunk.choices is None and (chunk.message or chunk.detail):  # an error with no `error` around it
            raise classify(0, {}, from_json(data))
        for choice in chunk.choices or ():
            if choice.delta:
                _read_delta(choice.delta, draft)
            if choice.error:
                raise classify(0, {}, {"error": choice.error})
            if reason := choice.finish_reason:
                if reason in _FAILURES:
                    raise ended_badly(f"the finish reason {reason!r}")
                finished, draft.stop = True, _STOPS.get(reason.lower(), draft.stop)


def _read_delta(delta: _Delta, draft: Draft) -> None:
    if delta.reasoning_content:
        _think(draft, delta.reasoning_content, "reasoning_content")
    elif delta.reasoning:
        _think(draft, delta.reasoning, "reasoning")
    for detail in delta.reasoning_details or ():
        repeated = delta.reasoning_content or delta.reasoning
        _read_detail(detail, draft, "" if repeated else _text(detail, "text") or _text(detail, "summary"))
    if isinstance(delta.content, list):
        for part in delta.content:
            for thought in part.get("thinking") or ():
                _think(draft, _text(thought, "text"), "content")
            if text := _text(part, "text"):
                draft.text(text)
    elif delta.content:
        draft.text(delta.content)
    if delta.refusal:
        draft.text(delta.refusal)
        draft.stop = "refusal"
    for call in delta.tool_calls or ():
        function = call.get("function") or {}
        arguments = function.get("arguments") or ""
        arguments = arguments if isinstance(arguments, str) else to_json(arguments).decode()
        block = draft.call(call.get("index"), str(call.get("id") or ""), _text(function, "name"), arguments)
        if signature := call.get("extra_content"):  # Gemini's, through its compatible endpoint
            block.vendor = {"extra_content": signature}


def _think(draft: Draft, piece: str, field: str) -> None:
    block = draft.reasoning(piece, _REASONING)
    block.vendor = block.vendor or {"field": field}


def _read_detail(detail: Json, draft: Draft, piece: str) -> None:
    """The fragments of one detail must be joined before it is sent back; its signature ends it."""
    block = draft.reasoning(piece, _REASONING)
    if not block.vendor or "details" not in block.vendor:
        block.vendor = {"details": []}
    details = block.vendor["details"]
    last = details[-1] if details else {}
    field = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(_text(detail, "type"))
    if field and not last.get("signature") and all(last.get(name) == detail.get(name) for name in ("type", "index")):
        joined = _text(last, field) + _text(detail, field)
        last |= {name: value for name, value in detail.items() if value} | {field: joined}
    else:
        details.append(detail)


def _text(fields: Json, name: str) -> str:
    if not isinstance(value := fields.get(name) or "", str):
        raise TypeError(f"{name} is not text")
    return value


def _tokens(usage: Json, reports_cost: bool) -> Tokens:
    details = usage.get("prompt_tokens_details") or {}
    input, output = usage.get("prompt_tokens") or 0, usage.get("completion_tokens") or 0
    cost = usage.get("cost") if reports_cost else None
    if cost is not None and usage.get("is_byok"):  # then `cost` is only the router's fee
        cost += (usage.get("cost_details") or {}).get("upstream_inference_cost") or 0
    return counted(
        input,
        max(output, (usage.get("total_tokens") or 0) - input),  # xAI and Gemini count reasoning only in the total
        details.get("cached_tokens") or usage.get("prompt_cache_hit_tokens"),
        details.get("cache_write_tokens"),
        cost=None if cost is None else float(cost),
    )
