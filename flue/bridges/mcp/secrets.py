"""The secrets in an MCP connection's settings."""

import re

from flue import masking
from flue.authoring.render import McpConnection


def register_secrets(connection: McpConnection) -> None:
    """Have its logins masked, and whatever in its variables, headers and URL is named like a secret."""
    query = re.findall(r"[?&]([^=&]+)=([^&#]+)", connection.url or "")
    masking.learn([*connection.env.items(), *connection.headers.items(), *query, ("URL", connection.url or "")])
    for name, value in connection.headers.items():
        if re.search("auth|cookie", name, re.IGNORECASE):
            masking.register(value)
