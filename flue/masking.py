"""Keeps secrets out of tool results, errors and records. A secret that is known once is masked for good."""

import bisect
import os
import re
from collections.abc import Iterable

from flue.text import in_json

MASK = "[masked]"

_SECRET_NAME = re.compile(r"SECRET|PASSW|(?:KEY|TOKEN)(?!BOARD|MAP|RING|WORD|IZ)", re.IGNORECASE)
_PLACEHOLDER = r"(?:\$?\{[\w.]*\}|\$[A-Z_]+|%s|<\w+>)@"  # in source code, where a password will go
_URL_PASSWORD = r"(://[^\s/:@\"'\\]{0,256}:)(?!" + _PLACEHOLDER + r")([^\s/\"'\\]{1,1024})@"
_SHORTEST = 8

_secrets: list[str] = []
"""The longest first, so that one that holds another goes whole."""


def mask(text: str) -> str:
    for secret in tuple(_secrets):  # another thread may add one meanwhile
        text = text.replace(secret, MASK)
    return re.sub(_URL_PASSWORD, rf"\1{MASK}@", text) if "://" in text and "@" in text else text


def unfinished(text: str) -> str:
    """The end of `text`, if more text could make a secret of it."""
    longest = max(map(len, _secrets), default=0)
    ends = (text[-size:] for size in range(min(longest, len(text)), 0, -1))
    return next((end for end in ends if any(secret.startswith(end) for secret in _secrets)), "")


def learn(variables: Iterable[tuple[str, str]] = ()) -> None:
    """Register the secrets among these, and those that the environment holds now."""
    for name, value in (*os.environ.items(), *variables):
        if _SECRET_NAME.search(name):
            register(value)
        if "@" in value:
            for _, password in re.findall(_URL_PASSWORD, value):
                register(password)


def register(secret: str) -> None:
    """Mask this value, whatever it is called, and also as JSON and Python quote it. A header's scheme may stay."""
    secret = secret.strip()
    if secret.lower().startswith(("bearer ", "basic ", "token ")):
        secret = secret.split(maxsplit=1)[1]
    if len(secret) >= _SHORTEST and secret not in _secrets:
        quoted = (secret, in_json(secret), repr(secret)[1:-1])
        for form in {*quoted, *map(in_json, quoted)}:  # twice, as in a call's arguments
            bisect.insort(_secrets, form, key=lambda known: -len(known))


learn()
