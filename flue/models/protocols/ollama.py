"""Finds out whether Ollama has cut a prompt to its window, which its compatible endpoints do without an error.

Ollama first leaves out old messages, then cuts tokens from the front, and does so again if the reply fills the window.
Only its own API tells: /api/ps gives the window, and /api/chat refuses a long prompt when told not to truncate.
"""

from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from flue._util.text import from_json, to_json
from flue.interfaces.model import Request
from flue.messages import AssistantMessage, Image, Message, Reasoning, Tokens, ToolResult
from flue.models import http
from flue.models.endpoint import Endpoint
from flue.models.failures import ProviderError
from flue.models.profiles import USUAL_WINDOWS
from flue.models.protocols import legal, tool_schemas

Json = dict[str, Any]

_ANSWER_BYTES = 2**20
_FEWEST_WORDS = 1000  # a shorter prompt fits in any usual window


class _Loaded(Struct):
    name: str = ""
    context_length: int | None = None


class _Running(Struct):
    models: list[_Loaded]


class CutCheck:
    def __init__(self, id: str, endpoint: Endpoint, headers: dict[str, str], timeout: float) -> None:
        self._id = id
        self._endpoint = replace(endpoint, base_url=endpoint.base_url.removesuffix("/v1"))
        self._headers = headers
        self._timeout = timeout

    async def is_ollama(self) -> bool:
        """Whether the server has Ollama's own API. Another server may answer that question in any way."""
        try:
            return await self._running_models() is not None
        except ProviderError:
            return False

    async def verify(self, request: Request, effort: str | None, used: Tokens) -> None:
        """Raise an overflow unless the model saw the whole of `request` while it wrote its reply."""
        running = await self._running_models()
        if running is None:  # a proxy that passes on only /v1
            if looks_cut(request, used):
                raise _overflow(None)
            return
        names = (self._id.lower(), f"{self._id.lower()}:latest")
        window = next((model.context_length for model in running if model.name.lower() in names), None)
        if window and used.input + used.output > window:
            raise _overflow(window)
        prompt = _native_prompt(request)
        is_suspect = looks_cut(request, used)
        if window and used.input and not is_suspect and _has_room_for_each_message(prompt, window - used.input):
            return
        status, answer = await self._ask_without_truncation(prompt, effort)
        if status != 200 and (is_suspect or b"context length" in answer):
            raise _overflow(window)

    async def _running_models(self) -> list[_Loaded] | None:
        status, answer = await self._ask("GET", "/api/ps", {})
        try:
            return from_json(answer, _Running).models if status == 200 else None
        except ValueError:
            return None

    async def _ask_without_truncation(self, prompt: Json, effort: str | None) -> tuple[int, bytes]:
        """A prompt that fits is still in Ollama's cache, so this costs one token."""
        body = {"model": self._id, "stream": False, "truncate": False, "options": {"num_predict": 1}, **prompt}
        if effort:  # it is part of the prompt for some models
            body["think"] = effort != "none" and effort
        return await self._ask("POST", "/api/chat", body)

    async def _ask(self, method: str, path: str, body: Json) -> tuple[int, bytes]:
        request = await self._endpoint.build_request(path, body, self._headers)
        content = request.body if body else None
        async with http.request(method, request.url, request.headers, content, seconds=self._timeout) as response:
            return response.status, await response.read_all(_ANSWER_BYTES)


def _has_room_for_each_message(prompt: Json, room: int) -> bool:
    """Whether any one message would still fit in the window. Ollama leaves a message out only if it does not."""
    earlier = [message for message in prompt["messages"][:-1] if message["role"] != "system"]
    # No token is shorter than a byte, but an image may take more tokens than it has bytes.
    return all(not message.get("images") and len(to_json(message)) < room for message in earlier)


def looks_cut(request: Request, used: Tokens) -> bool:
    """Judges by the count alone: a cut prompt fills the window exactly, or has fewer tokens than we sent words."""
    words = sum(len(text.split()) for text in (request.instructions, *(message.text for message in request.messages)))
    return used.input in USUAL_WINDOWS or (words > _FEWEST_WORDS and 0 < used.input < words * 0.9)


def _native_prompt(request: Request) -> Json:
    system = [{"role": "system", "content": request.instructions}] if request.instructions.strip() else []
    tools = [{"type": "function", "function": tool_schemas.function(tool)} for tool in request.tools]
    return {"tools": tools, "messages": [*system, *map(_native_message, request.messages)]}


def _native_message(message: Message) -> Json:
    if isinstance(message, AssistantMessage):
        calls = [{"function": {"name": legal.tool_name(call.name), "arguments": call.input}} for call in message.calls]
        thinking = "".join(part.text for part in message.parts if isinstance(part, Reasoning) and part.vendor)
        return {"role": "assistant", "content": message.text, "thinking": thinking, "tool_calls": calls}
    if isinstance(message, ToolResult):
        images = [image.data for image in message.images]
        return {"role": "tool", "tool_name": message.name, "content": legal.result_text(message), "images": images}
    images = [part.data for part in message.parts if isinstance(part, Image)]
    return {"role": "user", "content": message.text, "images": images}


def _overflow(window: int | None) -> ProviderError:
    size = f" of {window:,} tokens" if window else ""
    return ProviderError(
        f"Ollama cut the prompt to fit its window{size}, so the reply cannot be trusted."
        " For a larger window, start Ollama with OLLAMA_CONTEXT_LENGTH or set num_ctx in the Modelfile",
        "overflow",
    )
