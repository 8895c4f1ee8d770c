"""Keeps secrets out of tool results, errors and records. A secret that is known once is masked for good."""

import logging
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from urllib.parse import quote, quote_plus

from flue._util.text import fix_surrogates, in_json

MASK = "[masked]"

_SECRET_NAME = re.compile(r"SECRET|PASSW|(?:KEY|TOKEN)(?!BOARD|MAP|RING|WORD|IZ)", re.IGNORECASE)
_PLACEHOLDER = r"(?:\$?\{[\w.()\[\]]*\}|\$[A-Z_]+|%s|<\w+>)@"  # in source code, where a password will go
_USER = r"[^\s/:@\"'\\]{0,256}:"
_BARE_TOKEN = r"(?<=https://)(?=[\w-]{32,1024}@)"  # in place of the user, as git hosts take it
_LOGIN = rf"((?:{_USER}(?!{_PLACEHOLDER})|{_BARE_TOKEN}))([^\s/\"'\\]{{1,1024}})@"
# After a whole host, an @ belongs to an address in the query or in the next column.
_HOST = r"(?:localhost|[\w-]{1,63}\.[\w.-]{1,200})(?::\d{2,5})?[,;|?#]"
_SHORTEST = 8

_known: set[str] = set()
_environment: dict[object, object] = {}
"""As it was when its secrets were last registered."""


class Redactor:
    """The secrets of one run. It also knows those of the redactor that was active when it was made."""

    def __init__(self) -> None:
        self.has_masked = False

    @contextmanager
    def active(self) -> Iterator[None]:
        """Make `mask` and `register` use this redactor, here and in the tasks and tool threads started from here."""
        yield

    def read_environment(self) -> None:
        """Learn the secrets that the user's code has added to the environment."""
        known_secrets()


def mask(text: str, also: Iterable[str] = ()) -> str:
    """`also` are secrets for this text alone."""
    found = [secret for secret in (*known_secrets(), *_spellings(also)) if secret in text]
    for secret in sorted(found, key=len, reverse=True):  # so that one that holds another goes whole
        text = text.replace(secret, MASK)
    return re.sub(f"://(?!{_HOST}){_LOGIN}", rf"://\1{MASK}@", text) if "://" in text and "@" in text else text


def unfinished(text: str) -> str:
    """The end of `text`, if more text could make a secret of it."""
    secrets = known_secrets()
    longest = max(map(len, secrets), default=0)
    ends = (text[-size:] for size in range(min(longest, len(text)), 0, -1))
    return next((end for end in ends if any(secret.startswith(end) for secret in secrets)), "")


def register(*secrets: str) -> None:
    """Mask these values, whatever they are called."""
    _known.update(_spellings(secrets))


def secrets_in(variables: Iterable[tuple[str, str]]) -> Iterator[str]:
    for name, value in variables:
        if _SECRET_NAME.search(name):
            yield value.strip()
            if "\n" in value.strip():  # a search prints single lines of a key
                yield from re.findall(r"[A-Za-z0-9+/]{40,}", value)
        if "@" in value:
            yield from (password for _, password in re.findall(f"://{_LOGIN}", value))


def known_secrets() -> tuple[str, ...]:
    """Those of the environment too, to which an agent's code may add at any time."""
    global _environment
    now = getattr(os.environ, "_data", os.environ)  # comparing the public mapping would decode it all, for every text
    if now != _environment:
        seen = dict(now.items())
        register(*secrets_in(os.environ.items()))
        _environment = seen
    return tuple(_known)


def _spellings(secrets: Iterable[str]) -> set[str]:
    """Plain, in JSON, a Python literal or a URL, and each again inside JSON, as in a call's arguments."""
    long = [secret for secret in secrets if len(secret) >= _SHORTEST]
    quoted = {form for secret in long for form in (secret, in_json(secret), repr(secret)[1:-1])}
    quoted |= {escape(fix_surrogates(secret)) for secret in long for escape in (quote, quote_plus)}
    return quoted | set(map(in_json, quoted))


def _mask_record(record: logging.LogRecord) -> bool:
    record.msg = mask(logging.Formatter().format(record))
    record.args = record.exc_info = record.exc_text = None
    return True


log = logging.getLogger("flue")
"""Masks at the source, since an agent's file may set up handlers of its own."""
log.addFilter(_mask_record)
