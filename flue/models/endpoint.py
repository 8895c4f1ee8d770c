"""Where a provider is reached, and with which credentials."""

from collections.abc import Mapping
from typing import Any

from msgspec import Struct

from flue import __version__
from flue._util import redaction
from flue._util.text import to_json

_DEFAULT_HEADERS = {"content-type": "application/json", "user-agent": f"flue/{__version__}"}


class Key(Struct, frozen=True):
    """An API key and the variable that it came from. Either may be empty."""

    variable: str = ""
    value: str = ""
    advice: str = ""
    """What to do when the provider refuses credentials that are not a key, such as a cloud login."""

    def __repr__(self) -> str:
        return f"Key({self.variable!r})"


class HttpRequest(Struct, frozen=True):
    url: str
    headers: dict[str, str]
    body: bytes


class Credentials:
    """A login that expires or signs each request. This base class adds nothing, as is right for a plain key."""

    async def prepare(self) -> None:
        """Raise `FlueError` if there is no valid login."""

    async def headers_for(self, request: HttpRequest) -> dict[str, str]:
        return {}


class Endpoint(Struct, frozen=True):
    base_url: str
    """Up to and including the API's version, without a trailing slash."""
    headers: dict[str, str] = {}
    """With lower-case names, and the key among them."""
    key: Key = Key()
    credentials: Credentials = Credentials()

    async def prepare(self) -> None:
        await self.credentials.prepare()

    async def build_request(
        self, path: str, body: dict[str, Any], headers: Mapping[str, str] | None = None
    ) -> HttpRequest:
        """The request to post. It may be signed, so it must be sent unchanged. `headers` win over the endpoint's."""
        redaction.register(self.key.value)
        own_headers = {name.lower(): value for name, value in (headers or {}).items()}
        request = HttpRequest(self.base_url + path, _DEFAULT_HEADERS | self.headers | own_headers, to_json(body))
        request.headers.update(await self.credentials.headers_for(request))
        return request
