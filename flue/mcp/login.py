"""Signing in to an MCP server in the browser, and out again."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from mcp.client.oauth import Challenge, OAuthError, UserAuth, authorize_in_browser

from flue.authoring.mcp_connection import McpConnection
from flue.errors import FlueError, innermost
from flue.mcp import oauth
from flue.mcp.failures import unavailable
from flue.mcp.http_transport import HttpTransport
from flue.mcp.secrets import register_secrets
from flue.mcp.session import Session

_CALL_SECONDS = 60.0


async def log_in(connection: McpConnection, scopes: Sequence[str]) -> None:
    """Store new tokens, with `scopes` in addition to those that the server asks for or has granted before."""
    register_secrets(connection)
    signed_in = False

    async def authorize(auth: UserAuth, challenge: Challenge | None) -> None:
        nonlocal signed_in
        if scopes:
            # The SDK adds the scopes of such a challenge to the earlier ones.
            wanted = " ".join([*(challenge.scopes if challenge else ()), *scopes])
            params = (challenge.params if challenge else {}) | {"error": "insufficient_scope", "scope": wanted}
            challenge = Challenge(server_url=auth.server_url, params=params)
        await authorize_in_browser(auth, challenge)
        signed_in = True

    with _reported(connection, "log in to"):
        if oauth.has_own_credentials(connection):
            raise unavailable(
                "its headers or its url hold credentials, which are sent in place of a login. Remove them"
            )
        # Connect as a run does, because some servers say where and for what to sign in only when they refuse a request.
        transport = HttpTransport(connection, authorize)
        try:
            async with Session(connection, transport, _CALL_SECONDS).open():
                pass
        except Exception as error:
            raise transport.explain(innermost(error)) from None
        if not signed_in:
            await (await oauth.create_auth(connection, authorize)).authorize()


async def log_out(connection: McpConnection) -> bool:
    """Delete the stored tokens, and revoke them where that is supported. Returns whether there were any."""
    register_secrets(connection)
    with _reported(connection, "log out of"):
        auth = await oauth.create_auth(connection, authorize_in_browser)
        status = await auth.status()
        if status.state == "not_authorized" and not status.failure:
            return False
        await auth.delete_tokens()
        return True


@contextmanager
def _reported(connection: McpConnection, action: str) -> Iterator[None]:
    try:
        yield
    except (OAuthError, FlueError) as error:
        problem = oauth.explain(connection, error) if isinstance(error, OAuthError) else error
        message = f"could not {action} MCP server {connection.name!r}: {problem}"
        raise FlueError("mcp_unavailable", message, {"server": connection.name}) from None
