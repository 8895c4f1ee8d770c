"""Requests for Google's Gemini API."""

from urllib.parse import quote

from flue.interfaces.draft import Draft
from flue.interfaces.model import Request
from flue.messages import AssistantMessage, ProviderBlock, Reasoning, Text, ToolCall, ToolResult, UserPart
from flue.models.profiles import allows
from flue.models.protocols import legal, tool_schemas
from flue.models.protocols.gemini_stream import read_chunks
from flue.models.protocols.reading import Json, Reader, present
from flue.models.protocols.wire import Inputs, WireModel

_BUDGETS = {"none": 0, "minimal": 128, "low": 2048, "medium": 8192, "high": 16384, "max": 24576}
_UNSIGNED = "skip_thought_signature_validator"


class GeminiModel(WireModel):
    def write(self, request: Request) -> tuple[str, Json]:
        profile = self.profile
        functions = [
            {
                "name": tool.name,
                "description": tool.description,
                "parametersJsonSchema": tool_schemas.parameters(tool, plain=profile.plain_schemas, takes_const=False),
            }
            for tool in request.tools
        ]
        own_tools = [{"functionDeclarations": functions}] if functions else []
        settings = {
            "temperature": request.temperature if allows(profile.temperature, profile.thinks(request)) else None,
            "maxOutputTokens": request.max_tokens,
            "thinkingConfig": self._thinking(request),
        }
        model = quote(self.id.removeprefix("models/"), safe="")
        return f"/models/{model}:streamGenerateContent?alt=sse", {
            "generationConfig": present(settings) or None,
            "toolConfig": self._tool_config(request) or None,
            "tools": [*own_tools, *request.provider_tools] or None,
            "systemInstruction": {"parts": [{"text": request.instructions}]} if request.instructions.strip() else None,
            "contents": self.converted(request),
        }

    def write_inputs(self, messages: Inputs) -> list[Json]:
        """Results have a turn to themselves, with exactly one part for each call."""
        results = [message for message in messages if isinstance(message, ToolResult)]
        said = [] if self.profile.signed_calls else legal.images_of(results)
        said += [part for item in messages if not isinstance(item, ToolResult) for part in legal.user_parts(item)]
        turns = [list(map(self._result, results)), list(map(_content, said))]
        return [{"role": "user", "parts": parts} for parts in turns if parts]

    def write_turn(self, message: AssistantMessage, own: bool) -> list[Json]:
        # Of parallel calls only the first is signed.
        needs_placeholder = self.profile.signed_calls and not (own and any(call.vendor for call in message.calls))
        parts = []
        for part in message.parts:
            vendor = (part.vendor or {}) if own else {}
            signature = vendor.get("signature")
            if isinstance(part, ProviderBlock):
                if vendor:
                    parts.append(vendor)
            elif isinstance(part, ToolCall):
                call = present({"id": self._id(part.id), "name": legal.tool_name(part.name), "args": part.input})
                signature = _UNSIGNED if needs_placeholder else signature
                parts.append(present({"functionCall": call, "thoughtSignature": signature}))
            elif signature or (isinstance(part, Text) and part.text.strip()):
                is_thought = isinstance(part, Reasoning)
                parts.append(present({"text": part.text, "thought": is_thought or None, "thoughtSignature": signature}))
        return [{"role": "model", "parts": parts}]

    def read(self, draft: Draft) -> Reader:
        return read_chunks(draft)

    def _tool_config(self, request: Request) -> Json:
        config: Json = {}
        choice = self.tool_choice(request, self.profile.thinks(request))
        if choice and request.tools:  # the mode governs functions alone
            names = None if choice in ("required", "none") else [choice]
            mode = "NONE" if choice == "none" else "ANY"
            config["functionCallingConfig"] = present({"mode": mode, "allowedFunctionNames": names})
        if request.provider_tools and self.profile.reports_provider_calls:  # required beside functions
            config["includeServerSideToolInvocations"] = True
        return config

    def _result(self, result: ToolResult) -> Json:
        response = {
            "id": self._id(result.call_id),
            "name": legal.tool_name(result.name),
            "response": {"error" if result.is_error else "output": legal.result_text(result)},
            "parts": list(map(_content, result.images)) if result.images and self.profile.signed_calls else None,
        }
        return {"functionResponse": present(response)}

    def _id(self, id: str) -> str | None:
        return legal.call_id(id) if self.profile.signed_calls else None

    def _thinking(self, request: Request) -> Json | None:
        effort = self.profile.effort(request.thinking)
        if effort is None:
            return None
        shown = {"includeThoughts": request.thinking != "off"}
        if self.profile.thinking_budget:
            return shown | {"thinkingBudget": _BUDGETS[effort]}
        return shown | {"thinkingLevel": effort.upper()}


def _content(part: UserPart) -> Json:
    if isinstance(part, Text):
        return {"text": part.text}
    return {"inlineData": {"mimeType": part.media_type, "data": part.data}}
