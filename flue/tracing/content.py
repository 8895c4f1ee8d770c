"""Messages as the GenAI semantic conventions write them, for users who ask for text in their spans."""

import os
from typing import Any

from flue._util.redaction import mask
from flue._util.text import cap, to_json, to_text
from flue.interfaces.model import Request, Response
from flue.messages import AssistantMessage, Media, Message, Reasoning, ToolCall, ToolResult

_SWITCH = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
_TOOL_BYTES = 50_000


def is_wanted() -> bool:
    return os.environ.get(_SWITCH, "").strip().lower() in ("true", "span_only", "span_and_event")


def request_attributes(request: Request) -> dict[str, str]:
    return {
        "gen_ai.system_instructions": _json([{"type": "text", "content": request.instructions}]),
        "gen_ai.input.messages": _json([_message(message) for message in request.messages]),
    }


def response_attributes(response: Response, finish_reason: str) -> dict[str, str]:
    return {"gen_ai.output.messages": _json([_message(response.message) | {"finish_reason": finish_reason}])}


def tool_text(value: object) -> str:
    return cap(mask(value if isinstance(value, str) else to_text(value)), _TOOL_BYTES)


def _message(message: Message) -> dict[str, Any]:
    if isinstance(message, ToolResult):
        part = {"type": "tool_call_response", "id": message.call_id, "response": message.text}
        return {"role": "tool", "parts": [part]}
    role = "assistant" if isinstance(message, AssistantMessage) else "user"
    return {"role": role, "parts": [_part(part) for part in message.parts]}


def _part(part: Any) -> dict[str, Any]:
    if isinstance(part, ToolCall):
        return {"type": "tool_call", "id": part.id, "name": part.name, "arguments": part.input}
    if isinstance(part, Media):  # its bytes would be repeated in the span of every later turn
        return {"type": type(part).__name__.lower()}
    return {"type": "reasoning" if isinstance(part, Reasoning) else "text", "content": part.text}


def _json(value: object) -> str:
    return mask(to_json(value).decode())
