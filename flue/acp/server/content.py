"""Tool calls, text and images in the shapes that an editor shows."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from acp import schema

from flue._util.redaction import mask
from flue._util.text import one_line, to_json
from flue.authoring.tools import ToolError
from flue.messages import Document, Image, Text, ToolCall, UserPart
from flue.workspace.sandboxes.files import read_whole
from flue.workspace.sandboxes.policy import PathPolicy

_KINDS = {"read": "read", "write": "edit", "edit": "edit", "bash": "execute", "grep": "search", "glob": "search"}


def describe_call(call: ToolCall, cwd: Path, path_policy: PathPolicy | None) -> dict[str, Any]:
    """The fields of a tool call, in an update or a permission request. `path_policy` finds what a write replaces."""
    arguments = call.input
    subject = next((arguments[key] for key in ("command", "pattern", "path") if arguments.get(key)), None)
    if call.name not in _KINDS or not isinstance(subject, str):
        subject = to_json(arguments).decode() if arguments else ""
    path = arguments.get("path") if call.name in _KINDS else None
    return {
        "tool_call_id": call.id,
        "title": one_line(f"{call.name} {subject}", 200),
        "kind": _KINDS.get(call.name, "other"),
        "raw_input": arguments,
        "locations": [schema.ToolCallLocation(path=str(cwd / path))] if isinstance(path, str) else None,
        "content": _diffs(call, cwd, path_policy) or None,
    }


def _diffs(call: ToolCall, cwd: Path, path_policy: PathPolicy | None) -> list[Any]:
    match call.name, call.input:
        case "edit", {"path": str(path)}:
            return [
                schema.FileEditToolCallContent(path=str(cwd / path), old_text=old, new_text=new)
                for old, new in _replacements(call.input)
            ]
        case "write", {"path": str(path), "content": str(new)} if path_policy:
            with suppress(OSError, ValueError, ToolError):  # a diff without the old text would say "new file"
                place = path_policy.locate(path)
                before = mask(read_whole(place).decode()) if place.exists() else None
                return [schema.FileEditToolCallContent(path=str(cwd / path), old_text=before, new_text=new)]
    return []


def _replacements(arguments: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """The old and new text of the edit itself, and of each item in its `edits`."""
    edits = arguments.get("edits")
    for item in (arguments, *(edits if isinstance(edits, list) else ())):
        match item:
            case {"old_text": str(old), "new_text": str(new)} if old or new:
                yield old, new


def call_content(part: Text | Image) -> Any:
    return schema.ContentToolCallContent(content=content_block(part))


def content_block(part: UserPart) -> schema.TextContentBlock | schema.ImageContentBlock:
    if isinstance(part, Text):
        return schema.TextContentBlock(text=part.text)
    if isinstance(part, Document):
        return schema.TextContentBlock(text=f"[attached: {part.name}]")
    return schema.ImageContentBlock(data=part.data, mime_type=part.media_type)
