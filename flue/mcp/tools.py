"""An MCP server's tools, and their results as text and images."""

import base64
from collections.abc import Callable
from typing import Any

from mcp import Client, types
from mcp.shared.exceptions import ConnectionClosedError, MCPError

from flue._util.text import json_copy, to_json
from flue.authoring.mcp_connection import McpConnection
from flue.authoring.tools import Tool, ToolContext, ToolError
from flue.errors import FlueError
from flue.messages import Image, ToolSpec

_IMAGES = 20


async def tools_of(client: Client, connection: McpConnection, explain: Callable[[BaseException], str]) -> list[Tool]:
    """Under the server's own names. None is read-only: `readOnlyHint` is a claim that approval cannot rest on."""
    offered = await _listing(client) if client.server_capabilities.tools is not None else {}
    chosen = list(offered) if connection.tools is None else list(dict.fromkeys(connection.tools))
    if missing := [name for name in chosen if name not in offered]:
        problem = f"it has no tool {', '.join(map(repr, missing))}. Choose among: {', '.join(offered) or 'none'}"
        raise FlueError("mcp_unavailable", problem)

    def adapt(tool: types.Tool) -> Tool:
        async def call(arguments: dict[str, Any], context: ToolContext) -> Any:
            async def on_progress(progress: float, total: float | None, message: str | None) -> None:
                context.log(message or f"{progress:g}" + (f" of {total:g}" if total else ""))

            try:
                result = await client.call_tool(tool.name, json_copy(arguments), progress_callback=on_progress)
            except ConnectionClosedError as error:
                raise ToolError(f"MCP server {connection.name!r} is gone, effects unknown: {explain(error)}") from None
            except MCPError as error:
                raise ToolError(str(error)) from None
            return _content(result)

        parameters = {"type": "object", "properties": {}} | tool.input_schema
        return Tool(ToolSpec(tool.name, tool.description or tool.title or "", parameters), call)

    return [adapt(offered[name]) for name in chosen]


async def _listing(client: Client) -> dict[str, types.Tool]:
    tools: dict[str, types.Tool] = {}
    cursor: str | None = None
    followed: set[str | None] = set()
    while cursor not in followed:
        followed.add(cursor)
        page = await client.list_tools(cursor=cursor)
        tools |= {tool.name: tool for tool in page.tools}
        cursor = page.next_cursor
    return tools


def _content(result: types.CallToolResult) -> str | list[str | Image]:
    parts = [_part(block) for block in result.content]
    texts = [part for part in parts if isinstance(part, str)]
    images = [part for part in parts if isinstance(part, Image)]
    if result.structured_content is not None and not any(block.type == "text" for block in result.content):
        texts.append(to_json(result.structured_content).decode())
    if len(images) > _IMAGES:
        texts.append(f"[only the first {_IMAGES} of {len(images)} images are shown]")
    text = "\n".join(texts)
    if result.is_error:
        raise ToolError(text or "The tool failed and gave no reason.")
    return [text, *images[:_IMAGES]] if images else text


def _part(block: types.ContentBlock) -> str | Image:
    match block:
        case types.TextContent():
            return block.text
        case types.ImageContent():
            return _image(block.data)
        case types.ResourceLink():
            return f"[resource {block.name}: {block.uri}] {block.description or ''}".strip()
        case types.EmbeddedResource(resource=types.TextResourceContents() as resource):
            return f"[resource {resource.uri}]\n{resource.text}"
        case types.EmbeddedResource(resource=types.BlobResourceContents() as resource):
            if (resource.mime_type or "").startswith("image/"):
                return _image(resource.blob)
            return f"[resource {resource.uri} is left out: it is binary ({resource.mime_type or 'of no known type'})]"
    return f"[{block.type} content is left out]"


def _image(encoded: str) -> str | Image:
    try:
        return Image.from_bytes(base64.b64decode(encoded), "it")
    except (FlueError, ValueError) as error:
        return f"[an image is left out: {error}]"
