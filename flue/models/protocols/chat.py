"""OpenAI Chat Completions, which many other servers speak too."""

from typing import Any

from flue._util.text import from_json
from flue.interfaces.draft import Draft
from flue.interfaces.model import Request, Thinking
from flue.messages import AssistantMessage, Image, Reasoning, Text, ToolCall, ToolResult, UserMessage
from flue.models.endpoint import Endpoint
from flue.models.protocols import legal, tool_schemas
from flue.models.protocols.chat_stream import read_chunks
from flue.models.protocols.dialects import dialect_of
from flue.models.protocols.versions import (
    always_thinks,
    claude_binds_reasoning,
    claude_takes_temperature,
    gpt_reasons,
    version,
)
from flue.models.protocols.wire import Inputs, Json, Reader, WireModel

_FILLER = {"role": "assistant", "content": "(continuing)"}


class ChatModel(WireModel):
    def __init__(self, name: str, endpoint: Endpoint) -> None:
        super().__init__(name, endpoint)
        self._dialect = dialect_of(name.partition("/")[0], self.id)
        self._claude = claude = version(self.id, "claude")
        self.binds_reasoning = claude is not None and claude_binds_reasoning(claude)
        self._marks_cache = claude is not None and self._dialect.cache_marks

    def write(self, request: Request) -> tuple[str, Json]:
        dialect = self._dialect
        thinking = "low" if request.thinking == "off" and always_thinks(self.id) else request.thinking
        system = [{"role": "system", "content": request.instructions}] if request.instructions.strip() else []
        history: list[Any] = self.converted(request)
        if self._marks_cache:
            system, history = list(map(_marked, system)), [*history[:-1], _marked(from_json(bytes(history[-1])))]
        functions = [
            {"name": tool.name, "description": tool.description, "parameters": tool_schemas.parameters(tool)}
            for tool in request.tools
        ]
        return "/chat/completions", {
            "model": self.id,
            "stream": True,
            "stream_options": {"include_usage": True} if dialect.asks_for_usage else None,
            "temperature": request.temperature if self._takes_temperature(thinking) else None,
            dialect.max_tokens: request.max_tokens,
            "prompt_cache_key": (dialect.cache_key and request.cache_key) or None,
            **(dialect.thinking_fields(thinking) if thinking else {}),
            "tools": [{"type": "function", "function": function} for function in functions] or None,
            "messages": system + history,
        }

    def write_inputs(self, messages: Inputs) -> list[Json]:
        results = [message for message in messages if isinstance(message, ToolResult)]
        items: list[Json] = [
            {"role": "tool", "tool_call_id": self._id(result.call_id), "content": legal.result_text(result)}
            for result in results
        ]
        said = [legal.user_parts(message) for message in messages if isinstance(message, UserMessage)]
        for parts in filter(None, (legal.images_of(results), *said)):
            if items and self._dialect.alternates:
                items.append(_FILLER)
            items.append({"role": "user", "content": _content(parts)})
        return items

    def write_turn(self, message: AssistantMessage, own: bool) -> list[Json]:
        turn: Json = {"role": "assistant", "content": message.text if message.text.strip() else None}
        if self._dialect.reasoning_on_every_turn:
            turn["reasoning_content"] = ""
        for part in message.parts if own else ():
            if isinstance(part, Reasoning) and part.vendor:
                turn |= _reasoning(part.text, part.vendor, turn["content"])
        if calls := [self._call(call, own) for call in message.calls]:
            turn["tool_calls"] = calls
        return [turn]

    def read(self, draft: Draft) -> Reader:
        return read_chunks(draft, self._dialect.reports_cost)

    def _takes_temperature(self, thinking: Thinking | None) -> bool:
        if self._claude:
            return thinking in (None, "off") and claude_takes_temperature(self._claude)
        return thinking == "off" or not gpt_reasons(self.id)

    def _call(self, call: ToolCall, own: bool) -> Json:
        function = {"name": legal.tool_name(call.name), "arguments": legal.arguments(call)}
        signature = call.vendor if own else None
        return {"id": self._id(call.id), "type": "function", "function": function, **(signature or {})}

    def _id(self, id: str) -> str:
        return legal.call_id(id, self._dialect.call_id)


def _content(parts: list[Text | Image]) -> str | list[Json]:
    if len(texts := [part.text for part in parts if isinstance(part, Text)]) == len(parts):
        return "\n\n".join(texts)
    return [
        {"type": "text", "text": part.text}
        if isinstance(part, Text)
        else {"type": "image_url", "image_url": {"url": legal.data_url(part)}}
        for part in parts
    ]


def _reasoning(text: str, vendor: Json, content: str | None) -> Json:
    """Reasoning goes back in the field that it came in."""
    match vendor:
        case {"details": list(details)}:
            whole = [detail for detail in details if not _lacks_signature(detail)]
            return {"reasoning_details": whole} if whole else {}
        case {"field": "content"}:
            thinking = {"type": "thinking", "thinking": [{"type": "text", "text": text}]}
            return {"content": [thinking, {"type": "text", "text": content}] if content else [thinking]}
        case {"field": str(field)}:
            return {field: text}
    return {}


def _lacks_signature(detail: Json) -> bool:
    from_claude = str(detail.get("format")).startswith("anthropic")
    return from_claude and detail.get("type") == "reasoning.text" and not detail.get("signature")


def _marked(message: Json) -> Json:
    content = message["content"]
    *rest, last = [{"type": "text", "text": content}] if isinstance(content, str) else content
    return message | {"content": [*rest, last | {"cache_control": {"type": "ephemeral"}}]}
