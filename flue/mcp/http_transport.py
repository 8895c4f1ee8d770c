"""The SDK's client, connected to a URL."""

import re
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

import httpx2
from mcp import Client
from mcp.client.oauth import AuthorizationHandler, OAuthError
from mcp.client.sse import sse_client
from mcp.client.streamable_http import MCP_SESSION_ID, streamable_http_client

from flue._util.stdio import LINE_BYTES
from flue.authoring.mcp_connection import McpConnection
from flue.errors import FlueError, innermost, summary
from flue.mcp import oauth
from flue.mcp.failures import LoginRequired, describe, unavailable
from flue.mcp.http_client import http_client
from flue.mcp.session import NewClient

_TRY_SSE_AFTER = (400, 404, 405)  # the answers to a POST after which the specification says to try HTTP+SSE
_UNKNOWN_SESSION = re.compile(rb"(no valid|invalid|unknown|expired) session|session not found", re.IGNORECASE)


class HttpTransport:
    """Streamable HTTP, or the older HTTP+SSE if that is all that the server speaks."""

    def __init__(self, connection: McpConnection, authorize: AuthorizationHandler | None = None) -> None:
        """Only `flue mcp login` passes `authorize`, which lets the user sign in when the server asks for that."""
        for name, value in connection.headers.items():
            if not (value.isascii() and value.strip().isprintable()):  # the library's own error would quote the value
                raise unavailable(f"the header {name} holds a character that HTTP cannot carry; remove it")
        self._connection = connection
        self._authorize = authorize
        self._url = oauth.server_url(connection)
        self.last_status: int | None = None
        self._uses_sse = False
        self._sse_stream: httpx2.Response | None = None

    @asynccontextmanager
    async def connect(self, new_client: NewClient) -> AsyncIterator[Client]:
        auth = None
        if not oauth.has_own_credentials(self._connection):
            auth = await oauth.create_auth(self._connection, self._authorize)

        def new_http_client(*_: Any, **__: Any) -> httpx2.AsyncClient:
            return http_client(
                auth=auth,
                headers={name: value.strip() for name, value in self._connection.headers.items()},
                timeout=httpx2.Timeout(30, read=None),  # the session limits each call
                event_hooks={"request": [self._on_request], "response": [self._on_response]},
            )

        async with AsyncExitStack() as stack:
            http = await stack.enter_async_context(new_http_client())
            streams = streamable_http_client(
                self._url, http_client=http, max_sse_event_size=LINE_BYTES, keep_open_on_network_error=True
            )
            try:
                client = await stack.enter_async_context(new_client(streams, "auto"))
            except Exception as error:
                failure = self._explain_refusal(innermost(error))
                if self.last_status not in _TRY_SSE_AFTER:
                    raise failure from None
                self._uses_sse = True
                streams = sse_client(self._url, httpx_client_factory=new_http_client, max_sse_event_size=LINE_BYTES)
                try:
                    client = await stack.enter_async_context(new_client(streams, "legacy"))
                except Exception as sse_error:
                    sse_failure = self._explain_refusal(innermost(sse_error))
                    raise (sse_failure if isinstance(sse_failure, LoginRequired) else failure) from None
            yield client

    def explain(self, error: BaseException) -> FlueError:
        for candidate in (error, error.__cause__):
            if isinstance(candidate, FlueError):
                return candidate
            if isinstance(candidate, OAuthError):
                return oauth.explain(self._connection, candidate)
        if self.last_status in (401, 403):
            problem = f"{self._shown_url} answered HTTP {self.last_status}. Put a valid token in its headers"
            return LoginRequired("mcp_unavailable", problem)
        return unavailable(describe(error))

    @property
    def closed(self) -> bool:
        """Over HTTP+SSE every answer comes on one stream, so the session ends with it."""
        return self._sse_stream is not None and self._sse_stream.is_closed

    @property
    def _shown_url(self) -> str:
        """The URL without the parts that may hold a secret. Some hosts put the key into the path."""
        url = httpx2.URL(self._url)
        return str(url.copy_with(path="/", query=None, userinfo=b"")) + re.sub(r"[^/]{20,}", "…", url.path[1:])

    def _explain_refusal(self, error: BaseException) -> FlueError:
        """Why a session could not be opened."""
        failure = self.explain(error)
        if isinstance(failure, LoginRequired):
            return failure
        cause = summary(error.__cause__) if error.__cause__ else str(error)
        if self.last_status:
            advice = "Check that this is the server's MCP endpoint"
            return unavailable(f"{self._shown_url} answered HTTP {self.last_status} ({cause}). {advice}")
        if not isinstance(error.__cause__, httpx2.RequestError):
            return failure
        if "certificate" in cause.lower():
            advice = "Set SSL_CERT_FILE to its authority's PEM file"
            return unavailable(f"the certificate of {self._shown_url} is not trusted ({cause}). {advice}")
        return unavailable(f"nothing answers at {self._shown_url} ({cause}). Check that the server runs, and its url")

    async def _on_request(self, request: httpx2.Request) -> None:
        if request.method == "POST":
            self.last_status = None

    async def _on_response(self, response: httpx2.Response) -> None:
        request = response.request
        if request.method == "POST" or self._uses_sse:
            self.last_status = response.status_code
        if request.method == "GET" and self._uses_sse:
            self._sse_stream = response
        # The specification asks for 404 when a session is unknown, but servers that follow the TypeScript SDK's
        # examples answer 400.
        may_have_expired = response.status_code == 400 and MCP_SESSION_ID in request.headers
        if may_have_expired and _UNKNOWN_SESSION.search(await response.aread()):
            response.status_code = 404
