"""The secrets in an MCP connection's settings."""

import re

from flue._util import redaction
from flue.authoring.mcp_connection import McpConnection


def register_secrets(connection: McpConnection) -> None:
    """Mask the headers that carry credentials, and any variable, header or query parameter named like a secret."""
    for settings in (connection.env, connection.headers, {"URL": connection.url or ""}):
        redaction.register_variables(settings)
    for name, value in connection.headers.items():
        if re.search("auth|cookie", name, re.IGNORECASE):
            redaction.register(re.sub(r"(?i)^(bearer|basic|token) +", "", value.strip()))
