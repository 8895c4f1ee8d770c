"""Reading one Markdown file of the context."""

from pathlib import Path

from flue.authoring.tools import ToolError
from flue.errors import FlueError
from flue.inputs import decode_text
from flue.workspace.context.frontmatter import Document, parse
from flue.workspace.sandboxes.files import read_whole

DOCUMENT_BYTES = 2**20

READ_ERRORS = (ToolError, OSError, ValueError)
"""What finding and reading a context file can raise. ToolError comes from the path policy."""


def read_file_text(place: Path) -> str:
    """Raises ValueError, with the reason."""
    try:
        return decode_file_text(read_whole(place, DOCUMENT_BYTES))
    except OSError as error:
        raise ValueError(error.strerror or str(error)) from None


def decode_file_text(data: bytes) -> str:
    """Raises ValueError, with the reason."""
    try:
        return decode_text(data, "it", "agent_error")
    except FlueError as error:
        raise ValueError(error.message) from None


def read_document(place: Path) -> Document:
    """Raises ValueError, with the reason."""
    return parse(read_file_text(place))


def skip_warning(name: str, error: Exception) -> str:
    reason = getattr(error, "strerror", None) or str(error)
    if isinstance(error, ToolError):
        reason = "it leads outside the workspace, or to a file that is off limits"
    return f"skipped {name}: {reason}"
