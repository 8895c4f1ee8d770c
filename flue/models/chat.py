"""OpenAI Chat Completions, which many other servers speak too."""

from typing import Any

from msgspec import Struct

from flue.messages import AssistantMessage, Message, Stop, Text, Tokens, ToolResult
from flue.models.draft import Draft
from flue.models.failures import ProviderError, classify
from flue.models.model import Request
from flue.models.wire import Json, Reader, WireModel, broke_off, raw
from flue.text import from_json, to_json

_STOPS: dict[str, Stop] = {"length": "length", "model_length": "length", "content_filter": "refusal"}


class _Delta(Struct, gc=False):
    content: str | None = None
    refusal: str | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None
    tool_calls: list[Json] | None = None


class _Choice(Struct, gc=False):
    delta: _Delta | None = None
    finish_reason: str | None = None


class _Chunk(Struct, gc=False):
    choices: list[_Choice] | None = None
    usage: Json | None = None
    error: Any = None


class ChatModel(WireModel):
    def write(self, request: Request) -> tuple[str, dict[str, str], Json]:
        system = [{"role": "system", "content": request.instructions}] if request.instructions else []
        body = {
            "model": self.id,
            "messages": system + self.converted(request, lambda message: raw(_message(message))),
            "tools": [{"type": "function", "function": tool} for tool in request.tools] or None,
            "stream": True,
            "stream_options": {"include_usage": True},
            "temperature": request.temperature,
            "max_tokens": request.max_tokens,
        }
        headers = {"authorization": f"Bearer {self.endpoint.key}"} if self.endpoint.key else {}
        return "/chat/completions", headers, {key: value for key, value in body.items() if value is not None}

    def read(self, draft: Draft) -> Reader:
        finished = False
        while (data := (yield)) != b"[DONE]":
            if not data:
                if finished:
                    return
                raise broke_off()
            chunk = from_json(data, _Chunk)
            if chunk.error:
                raise classify(0, {}, {"error": chunk.error})
            if usage := chunk.usage:
                cached = (usage.get("prompt_tokens_details") or {}).get("cached_tokens")
                draft.tokens = Tokens(usage.get("prompt_tokens") or 0, usage.get("completion_tokens") or 0, cached or 0)
            for choice in chunk.choices or ():
                if choice.delta:
                    _read_delta(choice.delta, draft)
                if choice.finish_reason == "error":
                    raise ProviderError("the provider ended the reply with an error", "transient")
                if choice.finish_reason:
                    finished, draft.stop = True, _STOPS.get(choice.finish_reason, draft.stop)


def _read_delta(delta: _Delta, draft: Draft) -> None:
    if thought := delta.reasoning_content or delta.reasoning:
        draft.reasoning(thought)
    if delta.content:
        draft.text(delta.content)
    if delta.refusal:
        draft.text(delta.refusal)
        draft.stop = "refusal"
    for call in delta.tool_calls or ():
        function = call.get("function") or {}
        draft.call(call.get("index"), call.get("id"), function.get("name"), function.get("arguments") or "")


def _message(message: Message) -> Json:
    if isinstance(message, ToolResult):
        return {"role": "tool", "tool_call_id": message.call_id, "content": message.text}
    if isinstance(message, AssistantMessage):
        calls = [
            {
                "id": call.id,
                "type": "function",
                "function": {"name": call.name, "arguments": to_json(call.input).decode()},
            }
            for call in message.calls
        ]
        text = message.text if message.text.strip() else None
        return {"role": "assistant", "content": text} | ({"tool_calls": calls} if calls else {})
    if all(isinstance(part, Text) for part in message.parts):
        return {"role": "user", "content": message.text}
    parts = [
        {"type": "text", "text": part.text}
        if isinstance(part, Text)
        else {"type": "image_url", "image_url": {"url": f"data:{part.media_type};base64,{part.data}"}}
        for part in message.parts
    ]
    return {"role": "user", "content": parts}
