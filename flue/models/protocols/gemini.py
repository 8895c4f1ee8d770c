"""Google's Gemini API."""

from urllib.parse import quote

from flue.interfaces.draft import Draft
from flue.interfaces.model import Request, Thinking
from flue.messages import AssistantMessage, Image, Reasoning, Text, ToolCall, ToolResult
from flue.models.endpoint import Endpoint
from flue.models.protocols import legal, tool_schemas
from flue.models.protocols.gemini_stream import read_chunks
from flue.models.protocols.versions import NEWEST, version
from flue.models.protocols.wire import Inputs, Json, Reader, WireModel, present

_BUDGETS = {"off": 0, "low": 2048, "medium": 8192, "high": 16384, "max": 24576}
_SMALLEST_PRO_BUDGET = 128
_LEVELS = {"off": "LOW", "low": "LOW", "medium": "MEDIUM", "high": "HIGH", "max": "HIGH"}
_UNSIGNED = "skip_thought_signature_validator"


class GeminiModel(WireModel):
    def __init__(self, name: str, endpoint: Endpoint) -> None:
        super().__init__(name, endpoint)
        self._version = version(self.id, "gemini") or NEWEST
        self._modern = self._version >= (3, 0)

    def write(self, request: Request) -> tuple[str, Json]:
        functions = [
            {"name": tool.name, "description": tool.description}
            | {"parametersJsonSchema": tool_schemas.parameters(tool, takes_const=False)}
            for tool in request.tools
        ]
        settings = {
            "temperature": request.temperature,
            "maxOutputTokens": request.max_tokens,
            "thinkingConfig": request.thinking and self._thinking(request.thinking),
        }
        model = quote(self.id.removeprefix("models/"), safe="")
        return f"/models/{model}:streamGenerateContent?alt=sse", {
            "generationConfig": present(settings) or None,
            "tools": [{"functionDeclarations": functions}] if functions else None,
            "systemInstruction": {"parts": [{"text": request.instructions}]} if request.instructions.strip() else None,
            "contents": self.converted(request),
        }

    def write_inputs(self, messages: Inputs) -> list[Json]:
        """Results have a turn to themselves, with exactly one part for each call."""
        results = [message for message in messages if isinstance(message, ToolResult)]
        said = [] if self._modern else legal.images_of(results)
        said += [part for item in messages if not isinstance(item, ToolResult) for part in legal.user_parts(item)]
        turns = list(map(self._result, results)), list(map(_content, said))
        return [{"role": "user", "parts": parts} for parts in turns if parts]

    def write_turn(self, message: AssistantMessage, own: bool) -> list[Json]:
        # Of parallel calls only the first is signed.
        unsigned = self._modern and not (own and any(call.vendor for call in message.calls))
        parts = []
        for part in message.parts:
            signature = (part.vendor or {}).get("signature") if own else None
            written: Json
            if isinstance(part, ToolCall):
                call = {"id": self._id(part.id), "name": legal.tool_name(part.name), "args": part.input}
                written, signature = {"functionCall": present(call)}, _UNSIGNED if unsigned else signature
            elif signature or (isinstance(part, Text) and part.text.strip()):
                written = {"text": part.text, "thought": isinstance(part, Reasoning) or None}
            else:
                continue
            parts.append(present(written | {"thoughtSignature": signature}))
        return [{"role": "model", "parts": parts}]

    def read(self, draft: Draft) -> Reader:
        return read_chunks(draft)

    def _result(self, result: ToolResult) -> Json:
        response = {
            "id": self._id(result.call_id),
            "name": legal.tool_name(result.name),
            "response": {"error" if result.is_error else "output": legal.result_text(result)},
            "parts": list(map(_content, result.images)) if result.images and self._modern else None,
        }
        return {"functionResponse": present(response)}

    def _id(self, id: str) -> str | None:
        return legal.call_id(id) if self._modern else None

    def _thinking(self, level: Thinking) -> Json | None:
        if self._version < (2, 5):
            return None
        shown = {"includeThoughts": level != "off"}
        if self._modern:
            return shown | {"thinkingLevel": _LEVELS[level]}
        return shown | {"thinkingBudget": max(_BUDGETS[level], _SMALLEST_PRO_BUDGET if "-pro" in self.id else 0)}


def _content(part: Text | Image) -> Json:
    if isinstance(part, Text):
        return {"text": part.text}
    return {"inlineData": {"mimeType": part.media_type, "data": part.data}}
