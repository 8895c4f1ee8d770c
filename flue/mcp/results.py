"""What an MCP server returns, as text and images for the model."""

import base64
from collections.abc import Sequence
from typing import Any

from mcp import types

from flue._util.text import from_json, to_json
from flue.authoring.tools import ToolError
from flue.errors import FlueError
from flue.messages import Image

Content = str | list[str | Image]

_MAX_IMAGES = 20


def tool_result(result: types.CallToolResult) -> Content:
    parts = [_block(block) for block in result.content]
    if result.structured_content is not None and not _repeats(result.structured_content, result.content):
        parts.append(to_json(result.structured_content).decode())
    if result.is_error:
        raise ToolError(_text_of(parts) or "The tool failed and gave no reason.")
    return _content(parts)


def resource_result(result: types.ReadResourceResult) -> Content:
    return _content([_resource(resource) for resource in result.contents])


def _repeats(structured: Any, blocks: Sequence[types.ContentBlock]) -> bool:
    """Whether the blocks already say all of `structured`. Most servers send a result in both forms."""
    texts = [block.text for block in blocks if isinstance(block, types.TextContent)]
    values = [_json_or_text(text) for text in texts]
    if structured in values:
        return True
    if not (blocks and isinstance(structured, dict) and len(structured) == 1):
        return False
    # A result that is not an object comes wrapped, as in {"result": 42}, and a list has a block for each item.
    (wrapped,) = structured.values()
    raw_blocks = [block.model_dump(mode="json", by_alias=True, exclude_none=True) for block in blocks]
    return wrapped in (*texts, *values, texts, values, raw_blocks)


def _json_or_text(text: str) -> Any:
    try:
        return from_json(text)
    except ValueError:
        return text


def _content(parts: Sequence[str | Image]) -> Content:
    text = _text_of(parts)
    images = [part for part in parts if isinstance(part, Image)]
    if len(images) > _MAX_IMAGES:
        text += f"\n[only the first {_MAX_IMAGES} of {len(images)} images are shown]"
    return [text, *images[:_MAX_IMAGES]] if images else text


def _text_of(parts: Sequence[str | Image]) -> str:
    return "\n".join(part for part in parts if isinstance(part, str))


def _block(block: types.ContentBlock) -> str | Image:
    match block:
        case types.TextContent():
            return block.text
        case types.ImageContent():
            return _image(block.data)
        case types.ResourceLink():
            return f"[resource {block.name}: {block.uri}] {block.description or ''}".strip()
        case types.EmbeddedResource():
            return _resource(block.resource)
    return f"[{block.type} content is left out]"


def _resource(resource: types.TextResourceContents | types.BlobResourceContents) -> str | Image:
    if isinstance(resource, types.TextResourceContents):
        return f"[resource {resource.uri}]\n{resource.text}"
    media_type = resource.mime_type or "of no known type"
    if media_type.startswith("image/"):
        return _image(resource.blob)
    if media_type.startswith(("text/", "application/json")):
        try:
            return f"[resource {resource.uri}]\n{base64.b64decode(resource.blob).decode()}"
        except ValueError:
            media_type += ", but not UTF-8"
    return f"[resource {resource.uri} is left out: it is binary ({media_type})]"


def _image(encoded: str) -> str | Image:
    try:
        return Image.from_bytes(base64.b64decode(encoded), "it")
    except (FlueError, ValueError) as error:
        return f"[an image is left out: {error}]"
