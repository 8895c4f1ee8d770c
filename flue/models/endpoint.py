"""Where a provider is reached, and with which credentials."""

import re
from collections.abc import Mapping
from typing import Any

from msgspec import Struct

from flue import __version__
from flue._util import redaction
from flue._util.text import to_json
from flue.errors import FlueError

_DEFAULT_HEADERS = {"content-type": "application/json", "user-agent": f"flue/{__version__}"}
_HEADER_NAME = re.compile(r"[!#-'*+.^-`|~0-9A-Za-z-]+")
_HEADER_VALUE = re.compile(r"[\t -~]*")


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


class Endpoint(Struct):
    """An endpoint with a fixed key. The clouds subclass it, because their tokens expire."""

    base_url: str
    """Up to and including the API's version, without a trailing slash."""
    headers: dict[str, str] = {}
    """With lower-case names, and the key among them."""
    key: Key = Key()

    async def prepare(self) -> None:
        """Complete `base_url`, and raise `FlueError` if there is no valid login."""

    async def build_request(
        self, path: str, body: dict[str, Any], headers: Mapping[str, str] | None = None
    ) -> HttpRequest:
        """The request to post. It may be signed, so it must be sent unchanged. `headers` win over the endpoint's."""
        all_headers = _DEFAULT_HEADERS | self.headers | clean_headers(headers or {}, "use_model()")
        register_secrets(self.key, all_headers)  # secrets belong to a run, and an endpoint may serve many runs
        return HttpRequest(self.base_url + path, all_headers, to_json(body))


def clean_headers(headers: Mapping[str, str], source: str) -> dict[str, str]:
    """Give the names in lower case, and refuse what could end a header early. `source` is where they were set."""
    for name, value in headers.items():
        if not (_HEADER_NAME.fullmatch(name) and _HEADER_VALUE.fullmatch(value.strip())):
            problem = f"the header {name!r} of {source} holds a character that HTTP cannot carry; correct it"
            raise FlueError("config_invalid", problem)
    return {name.lower(): value.strip() for name, value in headers.items()}


def register_secrets(key: Key, headers: Mapping[str, str]) -> None:
    secret_values = [value for name, value in headers.items() if re.search("auth|key|token|secret", name)]
    redaction.register(key.value, *(value.rpartition(" ")[2] for value in secret_values))
