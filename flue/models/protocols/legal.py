"""A history may hold whatever any model or tool wrote. These make it into what every vendor accepts."""

import re

from flue._util.text import digest, to_json
from flue.messages import Image, Text, ToolCall, ToolResult, UserMessage

PORTABLE_ID = r"[A-Za-z0-9_-]{1,64}"


def call_id(id: str, pattern: str = PORTABLE_ID) -> str:
    """The same for a call and its result, in every process. Nine alphanumerics suit every vendor."""
    return id if re.fullmatch(pattern, id) else digest(id)[:9]


def tool_name(name: str) -> str:
    """A model can call a tool that does not exist, by a name that no tool could have."""
    if name.isascii() and name.isidentifier():
        return name[:64]
    name = re.sub(r"[^A-Za-z0-9_-]", "_", name)
    return (name if re.match(r"[A-Za-z_]", name) else f"_{name}")[:64]


def arguments(call: ToolCall) -> str:
    return to_json(call.input).decode()


def result_text(result: ToolResult) -> str:
    return result.text if result.text.strip() else "(no output)"


def user_parts(message: UserMessage) -> list[Text | Image]:
    parts = [part for part in message.parts if isinstance(part, Text | Image)]
    return [part for part in parts if isinstance(part, Image) or part.text.strip()] or [Text("(empty)")]


def images_of(results: list[ToolResult]) -> list[Text | Image]:
    """The results' images as a user's message, for where a result cannot hold them."""
    parts: list[Text | Image] = []
    for result in results:
        if result.images:
            parts += Text(f"The result of {result.name} above came with:"), *result.images
    return parts


def data_url(image: Image) -> str:
    return f"data:{image.media_type};base64,{image.data}"
