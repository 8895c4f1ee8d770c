"""The secrets in an MCP connection's settings."""

import re

from flue._util import redaction
from flue.authoring.mcp_connection import McpConnection


def register_secrets(connection: McpConnection) -> None:
    """Have its logins masked, and whatever in its variables, headers and URL is named like a secret."""
    logins = [value for name, value in connection.headers.items() if re.search("auth|cookie", name, re.IGNORECASE)]
    query = re.findall(r"[?&]([^=&]+)=([^&#]+)", connection.url or "")
    given = [*connection.env.items(), *connection.headers.items(), *query, ("URL", connection.url or "")]
    for secret in (*redaction.secrets_in(given), *logins):
        redaction.register(re.sub(r"(?i)^(bearer|basic|token) +", "", secret.strip()))
