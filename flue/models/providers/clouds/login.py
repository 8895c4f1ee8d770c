"""What the clouds share: a login that is renewed before it expires, and an endpoint that uses it."""

import functools
import importlib.util
import logging
import os
import threading
import time
from collections.abc import Mapping
from typing import Any

from msgspec import Struct

from flue._util import redaction
from flue._util.concurrency import in_thread
from flue._util.text import one_line
from flue.errors import FlueError, summary
from flue.models.endpoint import Endpoint, HttpRequest
from flue.models.failures import ProviderError

RENEW_EARLY_SECONDS = 120

_CLAUDE_VERSION = "2026-10-21"
_SAMPLING_FIELDS = {"temperature", "top_p", "top_k"}
_SILENT = logging.NullHandler()

_logins: dict[object, "Login"] = {}


class Token(Struct, frozen=True, kw_only=True):
    """What a login gives."""

    secret: str
    renew_at: float
    """By `time.time`."""
    url_values: dict[str, str] = {}
    """What the login knows for the placeholders of a base URL, such as `{region}`."""
    headers: dict[str, str] = {}

    def __repr__(self) -> str:
        return "Token()"

    def secrets(self) -> tuple[str, ...]:
        return (self.secret,)

    def authorize(self, request: HttpRequest) -> dict[str, str]:
        """The headers to add to the request."""
        return self.headers | {"authorization": f"Bearer {self.secret}"}


class Login:
    """One identity in one cloud. A subclass fetches tokens through the cloud's library."""

    provider: str
    """Also the name of the extra that installs the library."""
    library: str
    variable_prefixes: tuple[str, ...]
    """Of the environment variables that choose the identity."""
    advice: str

    def __init__(self, *arguments: str) -> None:
        self.arguments = arguments
        self.last_token: Token | None = None
        self._lock = threading.Lock()
        self._failure = ""
        self._failed_at = 0.0
        # The library logs what it also raises, and without a handler Python would print that.
        logging.getLogger(self.library).addHandler(_SILENT)

    @classmethod
    def shared(cls, *arguments: str) -> "Login":
        """The login that all runs with the same environment share, so that a batch logs in once."""
        if not _is_installed(cls.library):
            install = f'pip install ".[{cls.provider}]" in a clone of flue'
            problem = f"{cls.provider} needs a key, or the extra that can log in ({install})"
            raise FlueError("credentials_missing", f"{problem}. {cls.advice}")
        variables = frozenset(item for item in os.environ.items() if item[0].startswith(cls.variable_prefixes))
        identity = (cls.provider, arguments, variables)
        return _logins.setdefault(identity, cls(*arguments))

    def fetch(self) -> Token:
        """Import the library and ask it for a token. This blocks."""
        raise NotImplementedError

    async def token(self) -> Token:
        token = self.last_token
        if token is None or time.time() >= token.renew_at:
            token = await in_thread(functools.partial(self._renew, asked_at=time.monotonic()))
        redaction.register(*token.secrets())  # in each run, since a run has its own secrets
        return token

    def _renew(self, asked_at: float) -> Token:
        """Fetch a token. Callers that waited for another caller's attempt get its token or its error."""
        with self._lock:
            if self.last_token and time.time() < self.last_token.renew_at:
                return self.last_token
            if asked_at > self._failed_at:
                try:
                    self.last_token = self.fetch()
                    return self.last_token
                except Exception as error:  # the libraries raise many types, including those of their dependencies
                    self._failure = one_line(redaction.mask(summary(error)), 1500).rstrip(".")
                    self._failed_at = time.monotonic()
            raise FlueError(
                "credentials_missing", f"{self.provider} has no valid login: {self._failure}. {self.advice}"
            )


class CloudEndpoint(Endpoint, kw_only=True):
    login: Login | None = None
    """None if a key or a gateway takes its place."""
    claude: bool = False

    async def prepare(self) -> None:
        if self.login:
            self._complete_url(await self.login.token())

    async def build_request(
        self, path: str, body: dict[str, Any], headers: Mapping[str, str] | None = None
    ) -> HttpRequest:
        token = await self._token()
        if self.claude:
            headers = {"anthropic-version": claude_version(body, "2023-06-01"), **(headers or {})}
        request = await super().build_request(path, body, headers)
        if token:
            request.headers.update(token.authorize(request))
        return request

    async def _token(self) -> Token | None:
        if not self.login:
            return None
        try:
            token = await self.login.token()
        except FlueError as error:
            if self.login.last_token:  # it has worked, so the token service may be down only for a moment
                raise ProviderError(error.message, "transient") from None
            raise
        self._complete_url(token)
        return token

    def _complete_url(self, token: Token) -> None:
        for name, value in token.url_values.items():
            self.base_url = self.base_url.replace(f"{{{name}}}", value)


def claude_version(body: Mapping[str, Any], older: str) -> str:
    """The API version that Anthropic's cloud clients send. It refuses sampling settings, which need the older one."""
    return older if _SAMPLING_FIELDS & body.keys() else _CLAUDE_VERSION


@functools.cache
def _is_installed(library: str) -> bool:
    try:
        return importlib.util.find_spec(library) is not None
    except ModuleNotFoundError:  # its parent package is missing too
        return False
