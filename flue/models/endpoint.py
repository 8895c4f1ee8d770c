"""Where a provider is reached, and with what."""

from msgspec import Struct


class Key(Struct, frozen=True):
    """An API key and the variable that it came from. Either may be empty."""

    variable: str = ""
    value: str = ""

    def __repr__(self) -> str:
        return f"Key({self.variable!r})"


class Endpoint(Struct, frozen=True):
    base_url: str
    """Up to and including the API's version, without a trailing slash."""
    headers: dict[str, str] = {}
    """With lower-case names, and the key among them."""
    key: Key = Key()
