"""What `use_mcp_connection` asks for."""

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
