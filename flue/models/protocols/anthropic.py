"""Requests for Anthropic Messages."""

from itertools import takewhile
from typing import Any

from msgspec.structs import replace

from flue._util.text import from_json
from flue.interfaces.draft import Draft
from flue.interfaces.model import Request
from flue.messages import (
    AssistantMessage,
    AssistantPart,
    Image,
    ProviderBlock,
    Reasoning,
    Text,
    ToolCall,
    ToolResult,
    UserPart,
)
from flue.models.profiles import allows
from flue.models.protocols import legal, tool_schemas
from flue.models.protocols.anthropic_stream import read_events
from flue.models.protocols.reading import Json, Reader
from flue.models.protocols.wire import Inputs, WireModel

_CACHE_MARK = {"cache_control": {"type": "ephemeral"}}
_CACHE_LOOKBACK = 20
"""How many blocks before a mark Anthropic searches for an earlier request's cache."""
_BUDGETS = {"low": 2048, "medium": 8192, "high": 16384, "max": 32768}
_SMALLEST_BUDGET = 1024


class AnthropicModel(WireModel):
    def write(self, request: Request) -> tuple[str, Json]:
        profile = self.profile
        max_tokens = request.max_tokens or profile.default_max_tokens
        thinking = self._thinking(request, max_tokens)
        thinks = thinking.get("thinking", {}).get("type") in ("enabled", "adaptive")
        tools: list[Json] = [dict(tool) for tool in request.provider_tools]
        for tool in request.tools:
            schema = tool_schemas.parameters(tool, plain=profile.plain_schemas)
            tools.append({"name": tool.name, "description": tool.description, "input_schema": schema})
        system = [_content(Text(request.instructions))] if request.instructions.strip() else []
        messages: list[Any] = list(self.converted(request))
        if profile.cache_marks:
            # These marks let other conversations share the tools, or the tools and the instructions.
            if request.tools:
                tools[-1] |= _CACHE_MARK
            if system:
                system[-1] |= _CACHE_MARK
            self._mark_history(request, messages)
        return "/messages", {
            "model": self.id,
            "stream": True,
            "max_tokens": max_tokens,
            "temperature": request.temperature if allows(profile.temperature, thinks) else None,
            **(_CACHE_MARK if profile.cache_marks == "automatic" else {}),
            **thinking,
            "tool_choice": _tool_choice(self.tool_choice(request, thinks)),
            "tools": tools or None,
            "system": system or None,
            "messages": messages,
        }

    def write_inputs(self, messages: Inputs) -> list[Json]:
        results = [message for message in messages if isinstance(message, ToolResult)]
        parts = legal.images_of([result for result in results if result.is_error])  # an error must be text alone
        parts += [part for item in messages if not isinstance(item, ToolResult) for part in legal.user_parts(item)]
        return [{"role": "user", "content": [*map(_result, results), *map(_content, parts)]}]

    def write_turn(self, message: AssistantMessage, own: bool) -> list[Json]:
        same_model = message.model == self.name
        blocks = [_block(part, own, same_model) for part in message.parts]
        return [{"role": "assistant", "content": [block for block in blocks if block]}]

    def read(self, draft: Draft) -> Reader:
        return read_events(draft)

    def resumed(self, request: Request, draft: Draft) -> Request:
        """The paused turn is sent back as it is, and the model goes on from its end."""
        paused = AssistantMessage(draft.parts(), self.name, request.binding)
        return replace(request, messages=(*request.messages, paused), tool_choice=None)

    def _mark_history(self, request: Request, messages: list[Any]) -> None:
        """Mark the end of the history, and the end of the previous request if that lies too far back to be found."""
        if not messages or isinstance(request.messages[-1], AssistantMessage):
            return
        if self.profile.cache_marks == "explicit":
            messages[-1] = _marked(messages[-1])
        inputs = list(takewhile(lambda item: not isinstance(item, AssistantMessage), reversed(request.messages)))
        if len(messages) >= 3:
            latest = request.messages[-len(inputs) - 1 :]
            blocks = sum(1 if isinstance(message, ToolResult) else len(message.parts) for message in latest)
            if blocks >= _CACHE_LOOKBACK:
                messages[-3] = _marked(messages[-3])

    def _thinking(self, request: Request, max_tokens: int) -> Json:
        effort = self.profile.effort(request.thinking)
        if effort is None:
            return {}
        if effort == "none":
            return {"thinking": {"type": "disabled"}}
        if not self.profile.thinking_budget:
            return {"thinking": {"type": "adaptive", "display": "summarized"}, "output_config": {"effort": effort}}
        budget = min(_BUDGETS.get(effort, _BUDGETS["medium"]), max(max_tokens * 3 // 4, _SMALLEST_BUDGET))
        if budget >= max_tokens or not self._may_think(request):
            return {}
        return {"thinking": {"type": "enabled", "budget_tokens": budget}}

    def _may_think(self, request: Request) -> bool:
        """With a budget, a tool loop must open with a thinking block. A loop that did not is finished without."""
        opening = None
        for message in reversed(request.messages):
            if isinstance(message, AssistantMessage):
                is_paused = message is request.messages[-1]
                if not (message.calls or is_paused):
                    break
                opening = message
        if opening is None:
            return True
        is_signed = any(isinstance(part, Reasoning) and part.vendor for part in opening.parts)
        return is_signed and self.owns(opening, request)


def _tool_choice(choice: str | None) -> Json | None:
    if choice is None:
        return None
    return {"required": {"type": "any"}, "none": {"type": "none"}}.get(choice, {"type": "tool", "name": choice})


def _marked(encoded_message: Any) -> Json:
    message: Json = from_json(bytes(encoded_message))
    message["content"][-1] |= _CACHE_MARK
    return message


def _content(part: UserPart) -> Json:
    if isinstance(part, Text):
        return {"type": "text", "text": part.text}
    source = {"type": "base64", "media_type": part.media_type, "data": part.data}
    if isinstance(part, Image):
        return {"type": "image", "source": source}
    return {"type": "document", "source": source, "title": legal.file_name(part)}


def _result(result: ToolResult) -> Json:
    block = {"type": "tool_result", "tool_use_id": legal.call_id(result.call_id)}
    text = legal.result_text(result)
    if result.is_error:
        return block | {"content": text, "is_error": True}
    return block | {"content": [_content(Text(text)), *map(_content, result.images)] if result.images else text}


def _block(part: AssistantPart, own: bool, same_model: bool) -> Json | None:
    """Unlike reasoning, citations and the blocks of the provider's tools stay valid when the instructions change."""
    match part:
        case Text(vendor={"citations": citations}) if same_model and part.text.strip():
            return _content(part) | {"citations": citations}
        case Text() if part.text.strip():
            return _content(part)
        case ToolCall():
            name = legal.tool_name(part.name)
            return {"type": "tool_use", "id": legal.call_id(part.id), "name": name, "input": part.input}
        case Reasoning(vendor={"signature": signature}) if own:
            return {"type": "thinking", "thinking": part.text, "signature": signature}
        case Reasoning(vendor={"redacted": data}) if own:
            return {"type": "redacted_thinking", "data": data}
        case ProviderBlock() if same_model:
            return part.vendor
    return None
