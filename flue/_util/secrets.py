"""Tells secrets from ordinary settings, by their names and by the form of their values.

The patterns are plain strings, which `re` compiles on first use: most runs need only a few of them.
"""

import functools
import itertools
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Literal, NamedTuple

from flue._util.text import from_json

_SHORTEST = 8
"""A shorter value turns up in ordinary text by chance."""
_LONGEST = 8192
_MOST_SECRETS = 1000
"""In one text, which may be a stranger's file."""

# Names are matched in lower case, with one underscore between their words.
_PASSWORD_WORD = (
    r"[a-z]*(?:password|passwd|passphrase|secret|token)|(?:db|pg|ssh|smtp)?(?:pass|pwd)"
    r"|[a-z]*(?:api|access|account|encryption|master|private|secret|signing)_?key"
)
_SECRET_WORD = rf"{_PASSWORD_WORD}|(?:app|auth|license|ssh)?key|pat|auth|authorization|credential|cred"
_LOOKUP_KEY = (
    r"(?:cache|foreign|hash|idempotency|issue|jira|object|partition|primary|project|public|range|routing|row|s3|sort)"
    r"_key$"
)
_ABOUT_A_SECRET = r"_(?:arn|dir|domain|endpoint|file|header|host|name|path|prefix|sock|type|user|username)$"

_SWITCH = r"(?i)true|false|yes|no|on|off|none|null|[01]|"
_TEMPLATE = r".*(?:\$[{(]|%\(|\{\{|\{[\w.()\[\]]*\}).*|\$[A-Za-z_]+\d?|\$\d|%[a-z]|%\w+%|<.*>|\[.*\]|\*+|\.\.\."
_PLACEHOLDER = r"(?i)(?:your|my|db)?[_-]?(?:password|passwd|pass|pwd|token)|x+"
_WORD_OR_NUMBER = (
    r"[^\W\d_][^\W\d_A-Z]{0,14}|[A-Z]{1,15}|[a-z]{1,12}_[a-z]{1,12}|[A-Z]{1,12}_[A-Z]{1,12}|-?\d{1,15}(?:\.\d+)?"
)
_FILE_NAME = r"[\w./~-]+\.(?:crt|json|key|p8|p12|pem|pfx|pub|toml|txt|ya?ml)"

_USER = r"[^\s/:@^\"'\\]{0,256}:"
_BARE_TOKEN = r"(?<=https://)(?=[\w-]{32,1024}@)"  # in place of the user, as git hosts take it
_IMAGE_DIGEST = r"sha(?:256|384|512):"
URL_LOGIN = rf"(?P<before>{_USER}|{_BARE_TOKEN})(?P<secret>[^\s/\"'\\]{{1,1024}})@(?!{_IMAGE_DIGEST})"
"""What follows `://` in a URL that holds a password."""


class Secret(NamedTuple):
    """`value` is masked everywhere, unless `name` or `login` says where."""

    value: str
    name: str = ""
    """Mask the value only where it is assigned to this name."""
    login: str = ""
    """Mask the value only after this start of a URL, such as `://app:`."""


def find_in_variables(variables: Iterable[tuple[str, str]]) -> Iterator[Secret]:
    """The secrets among named values, and inside them, as in a connection string."""
    for name, value in variables:
        yield from _find_in_variable(name, value)
        if "=" in value or "@" in value or '":' in value:
            yield from find_in_text(value)


def find_in_text(text: str) -> Iterator[Secret]:
    """The secrets in settings of any usual form. All of them put a value after its name, so one search serves all."""
    assignment = r"(?<![\w.-])([\w.-]{1,128})[\"']?[ \t]*[:=][ \t]*"
    netrc_entry = r"(?<!\S)(password)[ \t]+(?![ \t:=])"
    for pattern in (assignment, netrc_entry):
        named_like_secrets = (match for match in re.finditer(pattern, text) if _kind_of_name(match[1]))
        for match in itertools.islice(named_like_secrets, _MOST_SECRETS):
            for value in set(_readings(text[match.end() : match.end() + _LONGEST])):
                yield from _find_in_variable(match[1], value)
    if "@" in text:
        for match in re.finditer(f"://{URL_LOGIN}", text):
            if not re.fullmatch(_TEMPLATE, match["secret"]):
                yield Secret(match["secret"], login=f"://{match['before']}")
                yield from find_in_value(match["secret"])
    if "PRIVATE KEY" in text:
        for block in re.findall(r"PRIVATE KEY[A-Z ]{0,8}-----(.*?)(?:-----|\Z)", text, re.DOTALL):
            yield from _lines_of_key(block)


def find_in_value(value: str) -> Iterator[Secret]:
    """For a value that is known to be a secret. It is left out if masking it would also change ordinary text."""
    if not _could_be_ordinary_text(value):
        yield Secret(value)
        if "\n" in value:
            yield from _lines_of_key(value)


def is_placeholder(password: str) -> bool:
    """Whether source code or a manual has this in a URL to show where a password will go."""
    return bool(re.fullmatch(_TEMPLATE, password) or re.fullmatch(_PLACEHOLDER, password))


def _find_in_variable(name: str, value: str) -> Iterator[Secret]:
    kind = _kind_of_name(name)
    if not kind:
        return
    value = value.strip()
    if kind == "related":
        if _looks_random(value) and "://" not in value:
            yield from find_in_value(value)
        return
    yield from find_in_value(value)
    if credentials := re.fullmatch(r"(?i)(?:bearer|basic|token) +(\S+)", value):
        yield from find_in_value(credentials[1])
    is_weak = kind == "password" and _could_be_ordinary_text(value)
    if is_weak and value != name and not re.fullmatch(f"{_SWITCH}|{_TEMPLATE}", value):
        yield Secret(value, name=name)


@functools.lru_cache(maxsize=4096)
def _kind_of_name(name: str) -> Literal["password", "secret", "related"] | None:
    """How sure a name makes it that its value is a secret: DB_PASSWORD, NPM_AUTH and KEY_FOR_CI, in that order."""
    if name == "PWD" or not re.search("pass|pwd|secret|token|key|pat(?!h|ible)|auth|cred", name.lower()):
        return None
    words = "_".join(re.findall(r"[a-z]+\d*", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()))
    if not re.search(rf"(?:^|_)(?:{_SECRET_WORD})s?\d*(?:_|$)", words) or re.search(_ABOUT_A_SECRET, words):
        return None
    if re.search(rf"(?:^|_)(?:{_PASSWORD_WORD})\d*$", words):
        return "password"
    if re.search(rf"(?:^|_)(?:{_SECRET_WORD})s?\d*$", words) and not re.search(_LOOKUP_KEY, words):
        return "secret"
    return "related"


def _could_be_ordinary_text(value: str) -> bool:
    """A short value, a word, a number, a template, a path or a plain URL."""
    if len(value) < _SHORTEST or re.fullmatch(_WORD_OR_NUMBER, value) or re.fullmatch(_FILE_NAME, value):
        return True
    if re.fullmatch(r"(?:~|\.{0,2})/[\w./@ -]*[._-][\w./@ -]*", value[:512]):  # base64 has slashes, but none of ._-
        return True
    is_path_or_url = re.fullmatch(r"[\w.~-]*/[\w./-]*|[a-z][a-z0-9+]*://\S+", value)
    return bool(is_path_or_url or re.fullmatch(_TEMPLATE, value[:512])) and not _looks_random(value)


def _looks_random(value: str) -> bool:
    """Whether it has a stretch of letters and digits that nobody would write as a word."""
    for stretch in re.findall(r"[A-Za-z0-9]{8,}", value):
        pieces = re.findall(r"[A-Z]?[a-z]+|[A-Z]+|\d+", stretch)
        if len(stretch) >= 20 or (len(pieces) >= 3 and len(stretch) < 4 * len(pieces)):
            return True
    return False


def _readings(rest: str) -> Iterator[str]:
    """What the value at the start of `rest` may be. Formats differ in their escapes and in where a bare value ends."""
    if quoted := re.match(r"""(?s)("{3}|'{3}|"|')((?:\\.|[^\\])*?)\1""", rest):
        value = quoted[2]
        yield value
        if "\\" in value:
            with suppress(ValueError):
                yield from_json(f'"{value}"')
    elif not rest.startswith(("{", "[")):  # an object or a list, whose own names are found in their turn
        line = rest.partition("\n")[0]
        yield re.split(r"\s#", line)[0]
        yield re.split(r"[\s;&\"']", line)[0]


def _lines_of_key(text: str) -> Iterator[Secret]:
    """A search prints single lines of a private key."""
    for line in re.findall(r"[A-Za-z0-9+/]{40,}", text.replace("\\n", "\n")):
        yield Secret(line)
