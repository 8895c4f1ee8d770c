"""The settings of one MCP server, from `use_mcp_connection`, `.mcp.json` or an editor."""

from msgspec import Struct


class McpConnection(Struct, frozen=True):
    name: str
    url: str | None = None
    command: tuple[str, ...] = ()
    env: dict[str, str] = {}
    headers: dict[str, str] = {}
    tools: tuple[str, ...] | None = None
    optional: bool = False
    cwd: str | None = None
    timeout: float | None = None
    """The seconds that a call may go without progress. None means the default."""
    shared: bool = False
    """Whether the server stays up from one run of a Runner to the next."""
    from_mcp_file: bool = False
    """A server of `.mcp.json` is skipped if it needs a login, because the task may have no use for it."""
