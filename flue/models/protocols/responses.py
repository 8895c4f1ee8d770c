"""Requests for OpenAI Responses. The provider stores nothing: reasoning comes back encrypted, and flue keeps it."""

from flue.interfaces.draft import Draft
from flue.interfaces.model import Request
from flue.messages import AssistantMessage, Image, ProviderBlock, Reasoning, Text, ToolCall, ToolResult, UserPart
from flue.models.profiles import allows
from flue.models.protocols import legal, tool_schemas
from flue.models.protocols.reading import Json, Reader, present
from flue.models.protocols.responses_stream import read_events
from flue.models.protocols.wire import Inputs, WireModel

_FEWEST_TOKENS = 16


class ResponsesModel(WireModel):
    async def answer(self, request: Request, draft: Draft) -> None:
        await super().answer(request, draft)
        # Ollama calls a response completed even when it has cut the reply at the limit.
        if draft.stop == "end" and draft.tokens.output == _output_limit(request):
            draft.stop = "length"

    def write(self, request: Request) -> tuple[str, Json]:
        profile = self.profile
        effort = profile.effort(request.thinking)
        thinks = profile.thinks(request)
        summary = "auto" if thinks and profile.reasoning_summaries else None
        may_reason = bool(profile.efforts) or profile.thinks_by_default
        # Without `strict: false` the server may make optional parameters required.
        tools = [
            {"type": "function", "strict": False, **tool_schemas.function(tool, plain=profile.plain_schemas)}
            for tool in request.tools
        ]
        instructions = request.instructions if request.instructions.strip() else None
        leading = [self._developer_message(instructions)] if instructions and profile.instructions_as_message else []
        return "/responses", {
            "model": self.id,
            "stream": True,
            "store": False,
            "include": ["reasoning.encrypted_content"] if may_reason and profile.encrypted_reasoning else None,
            "reasoning": effort and present({"effort": effort, "summary": summary}),
            "temperature": request.temperature if allows(profile.temperature, thinks) else None,
            "max_output_tokens": _output_limit(request),
            "prompt_cache_key": (profile.cache_key and request.cache_key) or None,
            "tool_choice": _tool_choice(self.tool_choice(request, thinks), request),
            "tools": [*request.provider_tools, *tools] or None,
            "instructions": None if leading else instructions,
            "input": [*leading, *self.converted(request)],
        }

    def write_inputs(self, messages: Inputs) -> list[Json]:
        return [
            _result(message)
            if isinstance(message, ToolResult)
            else {"type": "message", "role": "user", "content": list(map(_content, legal.user_parts(message)))}
            for message in messages
        ]

    def write_turn(self, message: AssistantMessage, own: bool) -> list[Json]:
        parts = [part for part in message.parts if not isinstance(part, Text) or part.text.strip()]
        parts = [part for part in parts if not isinstance(part, ProviderBlock) or part.vendor]
        while parts and isinstance(parts[-1], Reasoning):  # the server wants the item that followed it
            parts.pop()
        # An item's id ties it to the reasoning before it, so the two are sent together or not at all.
        keeps_ids = own and all(_can_replay(part) for part in parts if isinstance(part, Reasoning))
        items = []
        for part in parts:
            vendor = (part.vendor or {}) if own else {}
            id = vendor.get("id") if keeps_ids else None
            if isinstance(part, ToolCall):
                items.append(_call(part, id))
            elif isinstance(part, Text):
                items.append(_message(part, id, vendor.get("phase")))
            elif keeps_ids:
                items.append(vendor)
        return items

    def read(self, draft: Draft) -> Reader:
        return read_events(draft)

    def _developer_message(self, instructions: str) -> Json:
        part = _content(Text(instructions))
        if self.profile.cache_breakpoints:  # so that other conversations share the cache up to here
            part["prompt_cache_breakpoint"] = {"mode": "explicit"}
        return {"type": "message", "role": "developer", "content": [part]}


def _output_limit(request: Request) -> int | None:
    return max(request.max_tokens, _FEWEST_TOKENS) if request.max_tokens else None


def _tool_choice(choice: str | None, request: Request) -> str | Json | None:
    if choice in (None, "required", "none"):
        return choice
    if any(tool.get("type") == choice for tool in request.provider_tools):
        return {"type": choice}
    return {"type": "function", "name": choice}


def _content(part: UserPart) -> Json:
    if isinstance(part, Text):
        return {"type": "input_text", "text": part.text}
    if isinstance(part, Image):
        return {"type": "input_image", "image_url": legal.data_url(part), "detail": "auto"}
    return {"type": "input_file", "filename": legal.file_name(part), "file_data": legal.data_url(part)}


def _result(result: ToolResult) -> Json:
    text = legal.result_text(result)
    output = [_content(Text(text)), *map(_content, result.images)] if result.images else text
    return {"type": "function_call_output", "call_id": legal.call_id(result.call_id), "output": output}


def _can_replay(part: Reasoning) -> bool:
    """A bare id means nothing to a server that stored nothing."""
    item = part.vendor or {}
    return item.get("type") == "reasoning" and bool(item.get("encrypted_content") or item.get("content"))


def _call(call: ToolCall, id: str | None) -> Json:
    item = {"type": "function_call", "call_id": legal.call_id(call.id), "name": legal.tool_name(call.name)}
    return item | {"arguments": legal.arguments(call)} | ({"id": id, "status": "completed"} if id else {})


def _message(part: Text, id: str | None, phase: str | None) -> Json:
    item = present({"type": "message", "role": "assistant", "phase": phase})
    if not id:
        return item | {"content": part.text}
    content = [{"type": "output_text", "text": part.text, "annotations": []}]
    return item | {"id": id, "status": "completed", "content": content}
