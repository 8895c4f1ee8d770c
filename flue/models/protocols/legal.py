"""A history may hold whatever any model or tool wrote. These functions turn that into what every vendor accepts."""

import os
import re

from flue._util.text import digest, to_json
from flue.messages import Document, Media, Text, ToolCall, ToolResult, UserMessage, UserPart
from flue.models.profiles import PORTABLE_CALL_ID


def call_id(id: str, pattern: str = PORTABLE_CALL_ID) -> str:
    """The id itself if it is legal, and else a digest of it. Nine letters and digits suit every vendor."""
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


def user_parts(message: UserMessage) -> list[UserPart]:
    """Vendors refuse blank text, and a message without parts."""
    return [part for part in message.parts if not isinstance(part, Text) or part.text.strip()] or [Text("(empty)")]


def images_of(results: list[ToolResult]) -> list[UserPart]:
    """The results' images as the parts of a user's message, for protocols in which a result cannot hold them."""
    parts: list[UserPart] = []
    for result in results:
        if result.images:
            parts += [Text(f"The result of {result.name} above came with:"), *result.images]
    return parts


def data_url(media: Media) -> str:
    return f"data:{media.media_type};base64,{media.data}"


def file_name(document: Document) -> str:
    """Without its folder. OpenAI judges a file's type by the ending, which a PDF from stdin lacks."""
    name = os.path.basename(document.name)[-200:]
    return name if name.endswith(".pdf") else f"{name}.pdf"
