"""Keeps secrets out of tool results, errors and records."""

import os
import re
from collections.abc import Iterable

import msgspec

MASK = "[masked]"

_SECRET_NAME = re.compile(r"SECRET|PASSW|(?:KEY|TOKEN)(?!BOARD|MAP|RING|WORD|IZ)", re.IGNORECASE)
_PLACEHOLDER = r"(?:\$?\{[\w.]*\}|\$[A-Z_]+|%s|<\w+>)@"  # in source code, where a password will go
_URL_PASSWORD = r"(://[^\s/:@\"'\\]{0,256}:)(?!" + _PLACEHOLDER + r")([^\s/\"'\\]{1,1024})@"
_SHORTEST = 8

_registered: set[str] = set()


def register(secret: str) -> None:
    """Mask this value too, whatever variable it came from."""
    _registered.add(secret)


class Masker:
    """Masks the secrets that the environment holds when it is made."""

    def __init__(self, extra: Iterable[tuple[str, str]] = ()) -> None:
        found = set(_registered)
        for name, value in (*os.environ.items(), *extra):
            if _SECRET_NAME.search(name):
                found.add(value.strip())
            if "@" in value:
                found.update(password for _, password in re.findall(_URL_PASSWORD, value))
        forms = {form for secret in found if len(secret) >= _SHORTEST for form in _as_written(secret)}
        self.secrets = sorted(forms, key=len, reverse=True)

    def __call__(self, text: str) -> str:
        for secret in self.secrets:
            text = text.replace(secret, MASK)
        return re.sub(_URL_PASSWORD, rf"\1{MASK}@", text) if "://" in text and "@" in text else text

    def unfinished(self, text: str) -> str:
        """The end of `text`, if more text could make a secret of it."""
        longest = max(map(len, self.secrets), default=0)
        ends = (text[-size:] for size in range(min(longest, len(text)), 0, -1))
        return next((end for end in ends if any(secret.startswith(end) for secret in self.secrets)), "")


def _as_written(secret: str) -> tuple[str, str, str]:
    """Plain, in JSON and in a Python literal. They differ for a key of several lines, or a password with a quote."""
    in_json = msgspec.json.encode(secret.encode(errors="replace").decode()).decode()
    return secret, in_json[1:-1], repr(secret)[1:-1]
