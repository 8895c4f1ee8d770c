"""The chunks of a Gemini stream, which has no end marker but its finish reason."""

from typing import Any

from msgspec import Struct, to_builtins

from flue._util.text import from_json, to_json
from flue.interfaces.draft import Draft
from flue.models.failures import classify
from flue.models.protocols import stops
from flue.models.protocols.reading import Json, Reader, StreamEnd, counted, present, summary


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
    # The calls and results of Gemini's own tools.
    executable_code: Json | None = None
    code_execution_result: Json | None = None
    tool_call: Json | None = None
    tool_response: Json | None = None


class _Content(_Fields):
    parts: list[_Part] | None = None


class _Candidate(_Fields):
    index: int | None = None
    content: _Content | None = None
    finish_reason: str | None = None
    finish_message: str | None = None
    continuation_token: str | None = None
    grounding_metadata: Json | None = None


class _Usage(_Fields):
    prompt_token_count: int | None = None
    tool_use_prompt_token_count: int | None = None
    candidates_token_count: int | None = None
    thoughts_token_count: int | None = None
    cached_content_token_count: int | None = None


class _Chunk(_Fields):
    candidates: list[_Candidate] | None = None
    usage_metadata: _Usage | None = None
    prompt_feedback: Json | None = None
    error: Any = None


def read_chunks(draft: Draft) -> Reader:
    ending: _Candidate | None = None
    token: str | None = None
    grounding: Json | None = None
    while (data := (yield)) not in (b"", b"[DONE]"):
        chunk = from_json(data, _Chunk)
        if (usage := chunk.usage_metadata) and usage.prompt_token_count:
            input = usage.prompt_token_count + (usage.tool_use_prompt_token_count or 0)
            output = (usage.candidates_token_count or 0) + (usage.thoughts_token_count or 0)
            draft.tokens = counted(input, output, usage.cached_content_token_count, 0)
        if chunk.error:
            raise classify(0, {}, {"error": chunk.error})
        if (feedback := chunk.prompt_feedback) and feedback.get("blockReason"):
            raise stops.filtered(feedback["blockReason"], feedback.get("blockReasonMessage"))
        for candidate in chunk.candidates or ():
            if candidate.index:  # an alternative reply
                continue
            for part in (candidate.content and candidate.content.parts) or ():
                _read_part(part, draft)
            token = candidate.continuation_token or token
            grounding = candidate.grounding_metadata or grounding
            if candidate.finish_reason and stops.is_given(candidate.finish_reason):
                ending = candidate
    if ending is None or ending.finish_reason is None:
        raise stops.broke_off()
    if grounding:
        _read_grounding(grounding, draft)
    if ending.finish_reason == "CONTINUATION":
        if token:
            return StreamEnd(resume={"continuationToken": token})
        draft.stop = "length"
    else:
        stops.end_turn(draft, ending.finish_reason, ending.finish_message)
    return StreamEnd()


def _read_part(part: _Part, draft: Draft) -> None:
    """A signature must go back on the very part that it came on, so a signed part joins no other."""
    signature = part.thought_signature
    if line := _provider_summary(part):
        draft.provider_block(line, present(to_builtins(part)))
        return
    if call := part.function_call:
        arguments = to_json(call.args or {}).decode()
        block = draft.call(len(draft.blocks), call.id, call.name or "unnamed", arguments)
    elif part.text or signature:
        write = draft.reasoning if part.thought else draft.text
        block = write(part.text or "", len(draft.blocks) if signature else None)
    else:
        return
    if signature:
        block.vendor = {"signature": signature}


def _provider_summary(part: _Part) -> str | None:
    if code := part.executable_code:
        return summary("code execution", code.get("code"))
    if result := part.code_execution_result:
        return summary("code execution result", result.get("output") or result.get("outcome"))
    if call := part.tool_call:
        return summary(call.get("toolType") or "tool call", call.get("args"))
    if response := part.tool_response:
        return summary(f"{response.get('toolType') or 'tool'} result")
    return None


def _read_grounding(grounding: Json, draft: Draft) -> None:
    """A search that is reported beside the reply, and not as a part. Gemini has no field to take it back in."""
    sources = [source.get("web", {}).get("title") for source in grounding.get("groundingChunks") or ()]
    if detail := grounding.get("webSearchQueries") or list(filter(None, sources)):
        draft.provider_block(summary("search", detail))
