"""What flue keeps about MCP servers between runs, in a folder outside the project that only its owner can read."""

from contextlib import suppress
from pathlib import Path

from flue._util.text import digest
from flue.authoring.mcp_connection import McpConnection
from flue.project.trust import state_folder


def mcp_folder() -> Path:
    return state_folder() / "mcp"


def remember_url(root: Path, connection: McpConnection) -> None:
    """Save the URL for `flue mcp login NAME`, which can read `.mcp.json` but does not know which agent file ran."""
    file = _url_file(root, connection.name)
    with suppress(OSError):  # where this cannot be written, neither could a login's tokens
        if connection.from_mcp_file:
            file.unlink()
        elif connection.url:
            file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            file.touch(mode=0o600)
            file.write_text(connection.url, encoding="utf-8")


def remembered_url(root: Path, name: str) -> str | None:
    try:
        return _url_file(root, name).read_text(encoding="utf-8")
    except OSError:
        return None


def _url_file(root: Path, name: str) -> Path:
    return mcp_folder() / f"{digest([str(root), name])}.url"
