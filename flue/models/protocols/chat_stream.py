"""The chunks of a Chat Completions stream. Every field is missing or null on some server."""

from typing import Any

from msgspec import Struct

from flue._util.text import from_json, to_json
from flue.interfaces.draft import Draft
from flue.messages import Tokens
from flue.models.failures import classify
from flue.models.protocols import stops
from flue.models.protocols.reading import Json, Reader, StreamEnd, counted, summary

_REASONING = "reasoning"
"""The slot of the turn's one reasoning block."""


class _Delta(Struct, gc=False):
    content: str | list[Json] | None = None
    refusal: str | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None
    reasoning_details: list[Json] | None = None
    tool_calls: list[Json] | None = None
    function_call: Json | None = None
    executed_tools: list[Json] | None = None


class _Choice(Struct, gc=False):
    delta: _Delta | None = None
    finish_reason: str | None = None
    native_finish_reason: str | None = None
    error: Any = None


class _Chunk(Struct, gc=False):
    choices: list[_Choice] | None = None
    usage: Json | None = None
    system_fingerprint: Any = None
    x_groq: Json | None = None
    error: Any = None
    message: Any = None
    detail: Any = None


def read_chunks(draft: Draft, reports_cost: bool) -> Reader:
    reason: str | None = None
    explanation: str | None = None
    from_ollama = False
    while (data := (yield)) not in (b"", b"[DONE]"):
        chunk = from_json(data, _Chunk)
        if usage := chunk.usage or (chunk.x_groq and chunk.x_groq.get("usage")):
            draft.tokens = _tokens(usage, reports_cost)
        if chunk.error:
            raise classify(0, {}, {"error": chunk.error})
        if chunk.choices is None and (chunk.message or chunk.detail):  # an error with no `error` around it
            raise classify(0, {}, from_json(data))
        if chunk.system_fingerprint == "fp_ollama":
            from_ollama = True
        for choice in chunk.choices or ():
            if choice.delta:
                _read_delta(choice.delta, draft)
            if choice.error:
                raise classify(0, {}, {"error": choice.error})
            # Usage may follow, so the reason is judged at the end.
            if choice.finish_reason and _is_decisive(choice.finish_reason, reason):
                reason = _reason(choice.finish_reason, choice.native_finish_reason)
                explanation = _filter_categories(data)
    if reason is not None:
        stops.end_turn(draft, reason, explanation)
    elif not data or (draft.has_unfinished_call() and draft.tokens == Tokens()):
        # Some servers never send a finish reason, but a gateway also writes [DONE] when its upstream breaks off.
        raise stops.broke_off()
    return StreamEnd(from_ollama=from_ollama)


def _is_decisive(reason: str, earlier_reason: str | None) -> bool:
    """Whether `reason` replaces the earlier one. A later normal end does not undo a failure."""
    return stops.is_given(reason) and (earlier_reason is None or stops.is_normal(earlier_reason))


def _reason(reason: str, vendors_reason: str | None) -> str:
    """OpenRouter reports "stop" for a vendor's reason that it does not know."""
    if vendors_reason and stops.is_normal(reason) and stops.is_known_failure(vendors_reason):
        return vendors_reason
    return reason


def _filter_categories(data: bytes) -> str | None:
    """What Azure's content filter found, if it stopped the reply."""
    if b"content_filter_results" not in data:
        return None
    results = from_json(data)["choices"][0].get("content_filter_results") or {}
    return ", ".join(name for name, result in results.items() if isinstance(result, dict) and result.get("filtered"))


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
        _read_call(call, draft)
    if delta.function_call and not delta.tool_calls:  # the form from before `tool_calls`
        _read_call({"function": delta.function_call}, draft)
    for call in delta.executed_tools or ():  # Groq's own tools
        draft.provider_block(summary(call.get("name") or call.get("type"), call.get("output") or call.get("arguments")))


def _read_call(call: Json, draft: Draft) -> None:
    function = call.get("function") or {}
    if not function and (kind := call.get("type")) not in (None, "", "function"):  # a tool of the provider's own
        draft.provider_block(summary(kind, call.get(kind)))
        return
    arguments = function.get("arguments")
    if not isinstance(arguments, str):
        arguments = "" if arguments is None else to_json(arguments).decode()
    block = draft.call(call.get("index"), str(call.get("id") or ""), _text(function, "name"), arguments)
    if signature := call.get("extra_content"):  # Gemini's, through its compatible endpoint
        block.vendor = {"extra_content": signature}


def _think(draft: Draft, piece: str, field: str) -> None:
    block = draft.reasoning(piece, _REASONING)
    block.vendor = block.vendor or {"field": field}


def _read_detail(detail: Json, draft: Draft, piece: str) -> None:
    """OpenRouter wants the fragments of a reasoning detail back as one detail, which ends at its signature."""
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
    input = usage.get("prompt_tokens") or 0
    output = usage.get("completion_tokens") or 0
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
