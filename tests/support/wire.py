"""One scripted turn as the events of each wire protocol, for `ScriptedServer`."""

import itertools
import json

from tests.support.model import Reply, chunk

PROTOCOLS = ("openai-chat", "openai-responses", "anthropic", "gemini")
INPUT_TOKENS, OUTPUT_TOKENS = 100, 10
KEY = "test-key-0123456789"

_MODELS = {
    "openai-chat": ("openai-compatible/scripted", "OPENAI_COMPATIBLE_BASE_URL", "OPENAI_COMPATIBLE_API_KEY"),
    "openai-responses": ("openai/gpt-5.5", "OPENAI_BASE_URL", "OPENAI_API_KEY"),
    "anthropic": ("anthropic/claude-opus-5-5", "ANTHROPIC_BASE_URL", "ANTHROPIC_API_KEY"),
    "gemini": ("google/gemini-3.8-flash", "GOOGLE_GEMINI_BASE_URL", "GEMINI_API_KEY"),
}
_numbers = itertools.count(1)


def environment(protocol, url):
    """The variables that make a run speak `protocol` to the scripted server at `url`."""
    model, url_variable, key_variable = _MODELS[protocol]
    return {"FLUE_MODEL": model, url_variable: url, key_variable: KEY}


def protocol_of(request):
    """Which protocol a request's body is in."""
    if "messages" in request:
        return "anthropic" if "cache_control" in request else "openai-chat"
    return "gemini" if "contents" in request else "openai-responses"


def history(request):
    return request.get("messages") or request.get("input") or request["contents"]


def events(protocol, pieces=(), calls=(), thought=None, signature="c2lnbmVk"):
    """A turn of text `pieces`, then `calls`, each (name, arguments), after a `thought` that bears `signature`."""
    calls = [(f"call_{next(_numbers)}", name, arguments) for name, arguments in calls]
    write = {"openai-chat": _chat, "openai-responses": _responses, "anthropic": _anthropic, "gemini": _gemini}[protocol]
    return list(write(list(pieces), calls, thought, signature))


def reply(protocol, *arguments, **options):
    return Reply(events(protocol, *arguments, **options))


def encode(events):
    """The events as the bytes of a response's body."""
    return "".join(f"data: {event if isinstance(event, str) else json.dumps(event)}\n\n" for event in events).encode()


def _json(arguments):
    return arguments if isinstance(arguments, str) else json.dumps(arguments)


def _chat(pieces, calls, thought, signature):
    if thought:
        yield chunk(reasoning_content=thought)
    yield from (chunk(content=piece) for piece in pieces)
    for index, (id, name, arguments) in enumerate(calls):
        yield chunk(tool_calls=[{"index": index, "id": id, "type": "function", "function": {"name": name}}])
        yield chunk(tool_calls=[{"index": index, "function": {"arguments": _json(arguments)}}])
    yield chunk("tool_calls" if calls else "stop")
    yield {"choices": [], "usage": {"prompt_tokens": INPUT_TOKENS, "completion_tokens": OUTPUT_TOKENS}}
    yield "[DONE]"


def _responses(pieces, calls, thought, signature):
    items, number = [], next(_numbers)
    if thought:
        summary = [{"type": "summary_text", "text": thought}]
        done = {"summary": summary, "encrypted_content": signature}
        items.append(({"type": "reasoning", "id": f"rs_{number}"}, "reasoning_summary_text", [thought], done))
    if pieces:
        done = {"content": [{"type": "output_text", "text": "".join(pieces), "annotations": []}]}
        items.append(({"type": "message", "id": f"msg_{number}", "role": "assistant"}, "output_text", pieces, done))
    for id, name, arguments in calls:
        item = {"type": "function_call", "id": f"fc_{id}", "call_id": id, "name": name}
        items.append((item, "function_call_arguments", [_json(arguments)], {"arguments": _json(arguments)}))
    yield {"type": "response.created", "response": {"status": "in_progress", "output": []}}
    for index, (item, kind, deltas, done) in enumerate(items):
        yield {"type": "response.output_item.added", "output_index": index, "item": item}
        for delta in deltas:
            yield {"type": f"response.{kind}.delta", "output_index": index, "item_id": item["id"], "delta": delta}
        yield {"type": "response.output_item.done", "output_index": index, "item": item | done}
    usage = {"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS}
    output = [item | done for item, _, _, done in items]
    yield {"type": "response.completed", "response": {"status": "completed", "output": output, "usage": usage}}


def _anthropic(pieces, calls, thought, signature):
    blocks = []
    if thought:
        deltas = [{"type": "thinking_delta", "thinking": thought}, {"type": "signature_delta", "signature": signature}]
        blocks.append(({"type": "thinking", "thinking": "", "signature": ""}, deltas))
    if pieces:
        blocks.append(({"type": "text", "text": ""}, [{"type": "text_delta", "text": piece} for piece in pieces]))
    for id, name, arguments in calls:
        start = {"type": "tool_use", "id": id, "name": name, "input": {}}
        blocks.append((start, [{"type": "input_json_delta", "partial_json": _json(arguments)}]))
    yield {"type": "message_start", "message": {"usage": {"input_tokens": INPUT_TOKENS, "output_tokens": 1}}}
    for index, (start, deltas) in enumerate(blocks):
        yield {"type": "content_block_start", "index": index, "content_block": start}
        yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
        yield {"type": "content_block_stop", "index": index}
    stop = {"stop_reason": "tool_use" if calls else "end_turn"}
    yield {"type": "message_delta", "delta": stop, "usage": {"output_tokens": OUTPUT_TOKENS}}
    yield {"type": "message_stop"}


def _gemini(pieces, calls, thought, signature):
    parts = [{"text": thought, "thought": True}] if thought else []
    parts += [{"text": piece} for piece in pieces]
    last = [{"functionCall": {"name": name, "args": arguments}} for _, name, arguments in calls] or [{"text": ""}]
    if thought:
        last[0]["thoughtSignature"] = signature
    yield from ({"candidates": [{"content": {"role": "model", "parts": [part]}}]} for part in parts)
    yield {
        "candidates": [{"content": {"role": "model", "parts": last}, "finishReason": "STOP"}],
        "usageMetadata": {"promptTokenCount": INPUT_TOKENS, "candidatesTokenCount": OUTPUT_TOKENS},
    }
