"""Requests for OpenAI Chat Completions, which many other servers speak too."""

from typing import Any

from flue._util.text import from_json
from flue.interfaces.draft import Draft
from flue.interfaces.model import Request
from flue.messages import AssistantMessage, Image, Reasoning, Text, ToolCall, ToolResult, UserMessage, UserPart
from flue.models.profiles import allows
from flue.models.protocols import legal, tool_schemas
from flue.models.protocols.chat_stream import read_chunks
from flue.models.protocols.reading import Json, Reader
from flue.models.protocols.wire import Inputs, WireModel

_FILLER = {"role": "assistant", "content": "(continuing)"}


class ChatModel(WireModel):
    def write(self, request: Request) -> tuple[str, Json]:
        profile = self.profile
        thinks = profile.thinks(request)
        tools = [
            {"type": "function", "function": tool_schemas.function(tool, plain=profile.plain_schemas)}
            for tool in request.tools
        ]
        return "/chat/completions", {
            "model": self.id,
            "stream": True,
            "stream_options": {"include_usage": True} if profile.asks_for_usage else None,
            "temperature": request.temperature if allows(profile.temperature, thinks) else None,
            profile.max_tokens_field: request.max_tokens,
            "prompt_cache_key": (profile.cache_key and request.cache_key) or None,
            **self._thinking(request),
            "tool_choice": _tool_choice(self.tool_choice(request, thinks)),
            "tools": [*request.provider_tools, *tools] or None,
            "messages": self._messages(request),
        }

    def write_inputs(self, messages: Inputs) -> list[Json]:
        results = [message for message in messages if isinstance(message, ToolResult)]
        items: list[Json] = [
            {"role": "tool", "tool_call_id": self._id(result.call_id), "content": legal.result_text(result)}
            for result in results
        ]
        said = [legal.user_parts(message) for message in messages if isinstance(message, UserMessage)]
        for parts in filter(None, (legal.images_of(results), *said)):
            if items and self.profile.alternates:
                items.append(_FILLER)
            items.append({"role": "user", "content": self._content(parts)})
        return items

    def write_turn(self, message: AssistantMessage, own: bool) -> list[Json]:
        text = message.text if message.text.strip() else None
        turn: Json = {"role": "assistant", "content": text or self.profile.empty_content}
        if self.profile.reasoning_on_every_turn:
            turn["reasoning_content"] = ""
        for part in message.parts:
            if own and isinstance(part, Reasoning) and part.vendor:
                turn |= _reasoning(part.text, part.vendor, text)
        if calls := [self._call(call, own) for call in message.calls]:
            turn["tool_calls"] = calls
        return [turn]

    def read(self, draft: Draft) -> Reader:
        return read_chunks(draft, self.profile.reports_cost)

    def _messages(self, request: Request) -> list[Any]:
        system = [{"role": "system", "content": request.instructions}] if request.instructions.strip() else []
        history: list[Any] = self.converted(request)
        if self.profile.cache_marks and history:
            return [*map(_marked, system), *history[:-1], _marked(from_json(bytes(history[-1])))]
        return system + history

    def _thinking(self, request: Request) -> Json:
        effort = self.profile.effort(request.thinking)
        if effort is None:
            return {}
        is_on = effort != "none"
        match self.profile.thinking_field:
            case "reasoning_effort":  # not every server that knows a model knows its highest efforts
                return {"reasoning_effort": "high" if effort in ("xhigh", "max") else effort}
            case "openrouter":  # which lowers an effort to what the model has
                return {"reasoning": {"effort": "xhigh" if request.thinking == "max" else effort}}
            case "deepseek":
                return {"thinking": {"type": "enabled" if is_on else "disabled"}}
            case "together":
                return {"reasoning": {"enabled": is_on}}
            case "template":
                return {"chat_template_kwargs": {"enable_thinking": is_on}}

    def _content(self, parts: list[UserPart]) -> str | list[Json]:
        texts = [part.text for part in parts if isinstance(part, Text)]
        return "\n\n".join(texts) if len(texts) == len(parts) else list(map(self._part, parts))

    def _part(self, part: UserPart) -> Json:
        if isinstance(part, Text):
            return {"type": "text", "text": part.text}
        if isinstance(part, Image):
            return {"type": "image_url", "image_url": {"url": legal.data_url(part)}}
        if self.profile.documents == "document_url":
            return {"type": "document_url", "document_url": legal.data_url(part)}
        return {"type": "file", "file": {"filename": legal.file_name(part), "file_data": legal.data_url(part)}}

    def _call(self, call: ToolCall, own: bool) -> Json:
        function = {"name": legal.tool_name(call.name), "arguments": legal.arguments(call)}
        signature = call.vendor if own else None
        return {"id": self._id(call.id), "type": "function", "function": function, **(signature or {})}

    def _id(self, id: str) -> str:
        return legal.call_id(id, self.profile.call_id)


def _tool_choice(choice: str | None) -> str | Json | None:
    if choice in (None, "required", "none"):
        return choice
    return {"type": "function", "function": {"name": choice}}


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
    """The message with a cache mark on its last part."""
    content = message["content"]
    *rest, last = [{"type": "text", "text": content}] if isinstance(content, str) else content
    return message | {"content": [*rest, last | {"cache_control": {"type": "ephemeral"}}]}
