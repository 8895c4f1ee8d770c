"""OpenAI Responses, without storage at the provider: reasoning comes back encrypted, and is kept here."""

from flue.interfaces.draft import Draft
from flue.interfaces.model import Request, Thinking
from flue.messages import AssistantMessage, Image, Reasoning, Text, ToolCall, ToolResult
from flue.models.endpoint import Endpoint
from flue.models.protocols import legal, tool_schemas
from flue.models.protocols.responses_stream import read_events
from flue.models.protocols.versions import NEWEST, always_thinks, gpt_reasons, gpt_version
from flue.models.protocols.wire import Inputs, Json, Reader, WireModel, present

_FEWEST_TOKENS = 16


class ResponsesModel(WireModel):
    def __init__(self, name: str, endpoint: Endpoint) -> None:
        super().__init__(name, endpoint)
        self._gpt = gpt_version(self.id)
        self._never_reasons = self._gpt is not None and not gpt_reasons(self.id)

    def write(self, request: Request) -> tuple[str, Json]:
        effort = self._effort(request.thinking) if request.thinking and not self._never_reasons else None
        reasons = effort != "none" and not self._never_reasons and bool(effort or self._gpt)
        tools = [
            # Without `strict: false` the server may make optional parameters required.
            {"type": "function", "name": tool.name, "description": tool.description, "strict": False}
            | {"parameters": tool_schemas.parameters(tool)}
            for tool in request.tools
        ]
        return "/responses", {
            "model": self.id,
            "stream": True,
            "store": False,
            "include": None if self._never_reasons else ["reasoning.encrypted_content"],
            "reasoning": effort and present({"effort": effort, "summary": "auto" if reasons else None}),
            "temperature": None if reasons else request.temperature,
            "max_output_tokens": request.max_tokens and max(request.max_tokens, _FEWEST_TOKENS),
            "prompt_cache_key": request.cache_key or None,
            "tools": tools or None,
            "instructions": request.instructions if request.instructions.strip() else None,
            "input": self.converted(request),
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
        while parts and isinstance(parts[-1], Reasoning):  # the server wants the item that followed it
            parts.pop()
        # An item's id ties it to the reasoning before it, so the two are sent together or not at all.
        whole = own and all(_can_replay(part) for part in parts if isinstance(part, Reasoning))
        items = []
        for part in parts:
            kept = (part.vendor or {}) if own else {}
            if isinstance(part, Reasoning):
                items += [kept] if whole else []
            elif isinstance(part, Text | ToolCall):
                id = kept.get("id") if whole else None
                items.append(_call(part, id) if isinstance(part, ToolCall) else _message(part, id, kept.get("phase")))
        return items

    def read(self, draft: Draft) -> Reader:
        return read_events(draft)

    def _effort(self, level: Thinking) -> str:
        """The nearest effort that this model has."""
        gpt = self._gpt or NEWEST
        if "-pro" in self.id and self._gpt and gpt >= (5, 0) and level in ("off", "low", "medium"):
            return "high" if gpt == (5, 0) else "medium"
        if level == "max":
            if not self._gpt or gpt < (5, 2):
                return "high"
            return "xhigh" if gpt < (5, 6) else "max"
        if level != "off":
            return level
        if gpt == (5, 0) and "codex" not in self.id:
            return "minimal"
        return "low" if always_thinks(self.id) else "none"


def _content(part: Text | Image) -> Json:
    if isinstance(part, Text):
        return {"type": "input_text", "text": part.text}
    return {"type": "input_image", "image_url": legal.data_url(part), "detail": "auto"}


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
