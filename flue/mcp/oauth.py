"""OAuth for MCP servers. The SDK runs the flows. This module configures it, stores its tokens and words its errors."""

import os
import re
import shlex
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import httpx2
from mcp.client.oauth import (
    AssertionProvider,
    AuthorizationHandler,
    AuthorizationRequiredError,
    Discovery,
    FileOAuthStore,
    Grant,
    GrantContext,
    InMemoryOAuthStore,
    OAuthApp,
    OAuthError,
    OAuthSteps,
    OAuthStore,
    OAuthUnavailableError,
    PreRegistrationRequiredError,
    RegisteredClient,
    ServerSettings,
    StepContext,
    StoredTokens,
    StoreKey,
    UserAuth,
    client_credentials,
    jwt_bearer,
)

from flue._util import redaction
from flue._util.text import one_line, printable
from flue.authoring.mcp_connection import McpConnection
from flue.errors import summary
from flue.mcp.failures import LoginRequired, unavailable
from flue.mcp.http_client import http_client
from flue.mcp.state import mcp_folder

Setting = Callable[[str], str | None]
"""Reads one of a server's variables, given the end of its name, such as "CLIENT_ID"."""

# Tokens that need no user can be fetched again at any time, so they are not written to disk.
_grant_tokens = InMemoryOAuthStore()


def server_url(connection: McpConnection) -> str:
    """The URL in the one spelling to which its tokens are bound."""
    with suppress(httpx2.InvalidURL):
        url = httpx2.URL((connection.url or "").strip())
        if url.scheme in ("http", "https") and url.host:
            return str(url)
    raise unavailable("its url must start with http:// or https:// and name a host; correct it")


def has_own_credentials(connection: McpConnection) -> bool:
    """Whether the settings already fill the Authorization header, which OAuth would replace."""
    return "authorization" in map(str.lower, connection.headers) or bool(httpx2.URL(server_url(connection)).userinfo)


async def create_auth(connection: McpConnection, authorize: AuthorizationHandler | None = None) -> UserAuth:
    """Sends the tokens of the user's login, or else those that the client credentials in the environment give.

    With `authorize` it is always the user's login, and that function is called when the user must sign in.
    """
    url = server_url(connection)
    prefix = _variable_prefix(connection)

    def setting(name: str) -> str | None:
        return os.environ.get(prefix + name, "").strip() or None

    # A client id that is a URL names a Client ID Metadata Document, which any authorization server can look up.
    client_id = setting("CLIENT_ID")
    document_url = client_id if client_id and client_id.startswith("https://") and not setting("ISSUER") else None

    def auth_with(settings: ServerSettings, store: OAuthStore) -> UserAuth:
        app = OAuthApp(
            "flue",
            store=_MaskingStore(store),
            authorization_handler=authorize,
            client_metadata_url=document_url,
            server_settings={url: settings},
            steps=_Steps(),
            http_client_factory=http_client,
        )
        return app.auth(url, user_id="local")

    if not client_id and (setting("CLIENT_SECRET") or setting("PRIVATE_KEY")):
        raise LoginRequired("mcp_unavailable", f"its client has a secret but no id. Set {prefix}CLIENT_ID")
    if client_id and not document_url and not setting("ISSUER"):
        # If the MCP server could choose the issuer, it could have the client's secret sent to itself.
        problem = f"set {prefix}ISSUER to the authorization server at which {prefix}CLIENT_ID is registered"
        with suppress(OAuthError):
            discovery = await auth_with(ServerSettings(), InMemoryOAuthStore()).discover()
            problem += f" (the MCP server names {discovery.authorization_server.issuer})"
        raise LoginRequired("mcp_unavailable", problem)

    try:
        settings = _settings(setting)
        login = auth_with(settings, _LoginStore())
    except ValueError as error:
        raise LoginRequired("mcp_unavailable", f"{error}. Correct the variables {prefix}*") from None
    grant = _grant(setting)
    if authorize or not grant:
        return login
    tokens = await login.get_tokens()
    if tokens and tokens.client and tokens.client.client_id == client_id:
        return login
    return auth_with(replace(settings, grant=grant, scopes=settings.scopes or ()), _grant_tokens)


def explain(connection: McpConnection, error: OAuthError) -> LoginRequired:
    """The SDK's error, with the command or the variable that cures it."""
    prefix = _variable_prefix(connection)
    login = f"flue mcp login {shlex.quote(connection.name)}"
    # The SDK's advice names its own classes, which our users do not see.
    problem = ". ".join(sentence for sentence in str(error).split(". ") if "ServerSettings" not in sentence)
    if error.__cause__:
        problem += f" ({summary(error.__cause__)})"
    if error.description:
        problem += f" ({one_line(printable(redaction.mask(error.description)), 300)})"

    if isinstance(error, AuthorizationRequiredError) and error.challenge and error.challenge.insufficient_scope:
        scopes = "".join(f" --scope {shlex.quote(printable(scope))}" for scope in error.challenge.scopes)
        message = f"it needs more permissions. Run `{login}{scopes}`"
    elif error.reason == "no_tokens":
        message = f"it needs a login (HTTP 401). Run `{login}`, or put a valid token in its headers"
    elif isinstance(error, AuthorizationRequiredError):
        message = f"its login no longer works: {problem}. Run `{login}`"
    elif isinstance(error, PreRegistrationRequiredError):
        message = (
            f"{error.issuer} does not let flue register itself. Register a client there, and set {prefix}CLIENT_ID,"
            f" {prefix}ISSUER and {prefix}REDIRECT_URI, with {prefix}CLIENT_SECRET if it has one"
        )
    elif error.reason == "store_failed":
        message = f"{problem}. Repair or remove {mcp_folder()}"
    elif error.reason == "resource_mismatch":
        message = f"{problem}. Check its url; if that is right, set {prefix}RESOURCE to the resource that it names"
    elif error.reason == "insecure_server_url":
        message = f"{problem}. OAuth needs an https:// URL, except on loopback"
    elif error.reason == "metadata_not_found":
        message = f"{problem}. If it takes a fixed token, put that in its headers"
    elif isinstance(error, OAuthUnavailableError):
        message = f"{problem}. Check that the authorization server can be reached, and try again"
    elif os.environ.get(f"{prefix}CLIENT_ID"):
        message = f"{problem}. Check the variables {prefix}*, or run `{login}`"
    else:
        message = f"{problem}. Try `{login}` again, or put a valid token in its headers"
    return LoginRequired("mcp_unavailable", message)


def _variable_prefix(connection: McpConnection) -> str:
    return f"FLUE_MCP_{re.sub('[^A-Z0-9]', '_', connection.name.upper())}_"


def _settings(setting: Setting) -> ServerSettings:
    client = None
    client_id = setting("CLIENT_ID")
    issuer = setting("ISSUER")
    if client_id and issuer:
        client = RegisteredClient(
            issuer=issuer,
            client_id=client_id,
            client_secret=setting("CLIENT_SECRET"),
            assertion_provider=_assertion_signer(client_id, setting),
        )
    scopes = setting("SCOPES")
    return ServerSettings(
        client=client,
        issuer=issuer,
        resource=setting("RESOURCE"),
        scopes=scopes.split() if scopes else None,
        redirect_uri=setting("REDIRECT_URI"),
        allow_fixed_redirect_uri=bool(setting("REDIRECT_URI")),
    )


def _assertion_signer(client_id: str, setting: Setting) -> AssertionProvider | None:
    if not (key := setting("PRIVATE_KEY")):
        return None
    from mcp.client.auth.extensions.client_credentials import SignedJWTParameters

    algorithm = setting("SIGNING_ALGORITHM") or "RS256"
    parameters = SignedJWTParameters(issuer=client_id, subject=client_id, signing_key=key, signing_algorithm=algorithm)
    return parameters.create_assertion_provider()


def _grant(setting: Setting) -> Grant | None:
    """How to get tokens without a user, if the environment allows that."""
    if not setting("ISSUER"):
        return None
    if setting("ID_TOKEN"):
        return jwt_bearer(lambda context: _exchange_id_token(setting, context))
    return client_credentials if setting("CLIENT_SECRET") or setting("PRIVATE_KEY") else None


async def _exchange_id_token(setting: Setting, context: GrantContext) -> str:
    """Enterprise-managed authorization: the company's identity provider turns an ID token into a grant (RFC 8693)."""
    endpoint = httpx2.URL(setting("IDP_URL") or "")
    if endpoint.scheme != "https" and endpoint.host not in ("localhost", "127.0.0.1", "::1"):
        raise OAuthError("An ID token needs IDP_URL, the https:// token endpoint of the identity provider")
    form = {
        "grant_type": "urn:ietf:params:oauth:grant-type:token-exchange",
        "requested_token_type": "urn:ietf:params:oauth:token-type:id-jag",
        "subject_token_type": "urn:ietf:params:oauth:token-type:id_token",
        "subject_token": setting("ID_TOKEN"),
        "audience": context.issuer,
        "resource": context.resource,
        "scope": " ".join(context.scopes),
        "client_id": setting("IDP_CLIENT_ID"),
        "client_secret": setting("IDP_CLIENT_SECRET"),
    }
    async with http_client(timeout=30) as http:
        response = await http.post(endpoint, data={name: value for name, value in form.items() if value})
    if not response.is_success:
        raise OAuthError(f"The identity provider answered HTTP {response.status_code}", description=response.text)
    grant: str = response.json()["access_token"]
    redaction.register(grant)
    return grant


class _Steps(OAuthSteps):
    async def discover(self, context: StepContext, /) -> Discovery:
        """Also accept a server of protocol version 2025-03-26, which is its own issuer under a name with a path."""
        try:
            return await super().discover(context)
        except OAuthError as error:
            if error.reason != "issuer_mismatch":
                raise
            lenient = replace(context.settings, skip_issuer_metadata_validation=True)
            discovery = await super().discover(replace(context, settings=lenient))
            server = discovery.authorization_server
            # No other party is involved only if everything is on the MCP server's own origin.
            urls = (server.issuer, server.authorization_endpoint, server.token_endpoint, server.registration_endpoint)
            origin = httpx2.URL(context.server_url).join("/")
            if any(httpx2.URL(url).join("/") != origin for url in urls if url):
                raise
            return discovery


class _LoginStore(FileOAuthStore):
    """The SDK's file store, which makes concurrent processes take turns to refresh a token."""

    def __init__(self) -> None:
        self._folder = mcp_folder()
        super().__init__(self._folder, encryption_key=None)

    async def get(self, key: StoreKey) -> str | None:
        # Reading would create the file. A server without a login must work where the home folder is read-only.
        return await super().get(key) if os.path.isdir(self._folder) else None


class _MaskingStore:
    """Registers every token that is read or written as a secret. The SDK reads the store before each request."""

    def __init__(self, store: OAuthStore) -> None:
        self._store = store

    async def get(self, key: StoreKey, /) -> str | None:
        value = await self._store.get(key)
        _register_tokens(value)
        return value

    async def compare_and_set(self, key: StoreKey, expected: str | None, value: str | None, ttl: int | None, /) -> bool:
        _register_tokens(value)
        return await self._store.compare_and_set(key, expected, value, ttl)


def _register_tokens(stored: str | None) -> None:
    with suppress(ValueError):  # the store holds other kinds of values too
        if stored and (tokens := StoredTokens.model_validate_json(stored).tokens):
            client_secret = tokens.client.client_secret if tokens.client else None
            secrets = (tokens.access_token, tokens.refresh_token, tokens.extra.get("id_token"), client_secret)
            redaction.register(*(secret for secret in secrets if isinstance(secret, str)))
