"""What an editor sends, in flue's terms: a prompt as a run's input, and its MCP servers as connections."""

import base64
from collections.abc import Sequence
from typing import Any

from acp import schema

from flue.authoring.mcp_connection import McpConnection
from flue.errors import FlueError
from flue.inputs import TEXT_BYTES, decode_text
from flue.messages import Attachment, Document, Image, image_type, is_pdf
from flue.runtime.options import RunInput


def input_from(blocks: Sequence[Any], id: str, data: Any) -> RunInput:
    message = ""
    attachments: list[Attachment] = []
    for block in blocks:
        match block:
            case schema.TextContentBlock():
                text = block.text
            case schema.ResourceContentBlock():
                text = f"[{block.name}]({block.uri})"
            case schema.EmbeddedResourceContentBlock():
                attachments.append(_embedded(block.resource))
                text = f"[attached: {block.resource.uri}]"
            case schema.ImageContentBlock():
                name = block.uri or "the image"
                attachments.append(Attachment(name, image=Image.from_bytes(_bytes(block.data, name), name)))
                text = "[attached: an image]"
            case _:
                raise FlueError("invalid_request", f"a prompt cannot hold {block.type}; send text, images or files")
        # Editors cut a sentence into blocks around each file that it mentions; other clients send paragraphs.
        would_run_together = message[-1:].strip() and text[:1].strip()
        message += f"\n{text}" if would_run_together else text
    return RunInput(message=message, attachments=tuple(attachments), id=id, data=data)


def _embedded(resource: schema.TextResourceContents | schema.BlobResourceContents) -> Attachment:
    name = resource.uri
    if isinstance(resource, schema.TextResourceContents):
        text = resource.text
    elif image_type(data := _bytes(resource.blob, name)):
        return Attachment(name, image=Image.from_bytes(data, name))
    elif is_pdf(data):
        return Attachment(name, document=Document.from_bytes(data, name))
    else:
        text = decode_text(data, name, "invalid_request")
    if len(text) > TEXT_BYTES:
        raise FlueError("invalid_request", f"{name} is over the limit of {TEXT_BYTES >> 20} MB; attach a part of it")
    return Attachment(name, text=text)


def _bytes(encoded: str, name: str) -> bytes:
    try:
        return base64.b64decode(encoded)
    except ValueError:
        raise FlueError("invalid_request", f"{name} is not valid base64; attach it again") from None


def connection_from(server: Any) -> McpConnection:
    """The connection is optional, because an editor hands every server in its settings to every agent."""
    if isinstance(server, schema.McpServerStdio):
        env = {variable.name: variable.value for variable in server.env}
        return McpConnection(server.name, command=(server.command, *server.args), env=env, optional=True)
    if isinstance(server, schema.HttpMcpServer | schema.SseMcpServer):
        headers = {header.name: header.value for header in server.headers}
        return McpConnection(server.name, url=server.url, headers=headers, optional=True)
    raise FlueError("invalid_request", f"MCP server {server.name!r} must be reached by stdio, http or sse")
