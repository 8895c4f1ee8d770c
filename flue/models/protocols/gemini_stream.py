"""The chunks of a Gemini stream, which has no end marker but its finish reason."""

from typing import Any

from msgspec import Struct

from flue._util.text import from_json, to_json
from flue.interfaces.draft import Draft
from flue.messages import Stop
from flue.models.failures import ProviderError, classify
from flue.models.protocols.wire import Json, Reader, broke_off, counted, ended_badly

_BLOCKED = ("SAFETY", "RECITATION", "PROHIBITED_CONTENT", "BLOCKLIST", "SPII", "LANGUAGE")


class _Fields(Struct, gc=False, rename="camel"):
    pass


class _Call(_Fields):
    id: str | None = None
    name: str | None = None
    args: Any = None


class _Part(_Fields):
    text: str | None = None
    thought: bool | None = None
    thought_signature: str | None = None
    function_call: _Call | None = None


class _Content(_Fields):
    parts: list[_Part] | None = None


class _Candidate(_Fields):
    content: _Content | None = None
    finish_reason: str | None = None
    finish_message: str | None = None


class _Usage(_Fields):
    prompt_token_count: int | None = None
    candidates_token_count: int | None = None
    thoughts_token_count: int | None = None
    cached_content_token_count: int | None = None


class _Chunk(_Fields):
    candidates: list[_Candidate] | None = None
    usage_metadata: _Usage | None = None
    prompt_feedback: Json | None = None
    error: Any = None


def read_chunks(draft: Draft) -> Reader:
    finished = False
    while (data := (yield)) not in (b"", b"[DONE]"):
        chunk = from_json(data, _Chunk)
        if (usage := chunk.usage_metadata) and usage.prompt_token_count:
            output = (usage.candidates_token_count or 0) + (usage.thoughts_token_count or 0)
            draft.tokens = counted(usage.prompt_token_count, output, usage.cached_content_token_count, 0)
        if chunk.error:
            raise classify(0, {}, {"error": chunk.error})
        if chunk.prompt_feedback and chunk.prompt_feedback.get("blockReason"):
            finished, draft.stop = True, "refusal"
        for candidate in chunk.candidates or ():
            for part in (candidate.content and candidate.content.parts) or ():
                _read_part(part, draft)
            if candidate.finish_reason:
                finished, draft.stop = True, _stop(candidate.finish_reason, candidate.finish_message)
    if not finished:
        raise broke_off()


def _read_part(part: _Part, draft: Draft) -> None:
    """A signature must go back on the very part that it came on, so a signed part joins no other."""
    signature = part.thought_signature
    if call := part.function_call:
        arguments = to_json(call.args).decode() if call.args else ""
        block = draft.call(len(draft.blocks), call.id, call.name or "unnamed", arguments)
    elif part.text or signature:
        write = draft.reasoning if part.thought else draft.text
        block = write(part.text or "", len(draft.blocks) if signature else None)
    else:
        return
    if signature:
        block.vendor = {"signature": signature}


def _stop(reason: str, detail: str | None) -> Stop:
    if reason in ("STOP", "MAX_TOKENS"):
        return "end" if reason == "STOP" else "length"
    if reason.endswith(_BLOCKED):
        return "refusal"
    if reason == "MISSING_THOUGHT_SIGNATURE":
        raise ProviderError("the provider missed a thought signature", "reasoning")
    raise ended_badly(f"{reason}: {detail}" if detail else reason)
