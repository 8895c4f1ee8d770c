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
"""How far a value may reach after its name."""
_MOST_SECRETS = 1000
"""How many are taken from one text, which may be a stranger's file."""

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

_ON_OR_OFF = r"(?i)true|false|yes|no|on|off|none|null|[01]|"
_TEMPLATE_FIELD = r"\$\{\w[^}]{0,99}\}|\$\(\w[^)]{0,99}\)|%\(\w+\)|\{\{[^}]{0,99}\}\}|\{[\w.()\[\]]*\}"
_WHOLE_TEMPLATE = r"\$[A-Za-z_]+\d?|\$\d|%[a-z]|%\w+%|<.*>|\[.*\]|\*+|\.\.\."
_HEX_OR_UUID = r"[0-9a-f]{16,}|[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
_CHANGE_OF_KIND = r"[a-z](?=[A-Z])|[A-Z]{2}(?=[a-z])|[A-Za-z](?=\d)|\d(?=[A-Za-z])|[^\w\s./:@~,${}()%-]"
"""A place where letter case changes, where letters meet digits, or where a symbol stands that names do not have."""
_PLACEHOLDER = r"(?i)(?:your|my|db)?[_-]?(?:password|passwd|pass|pwd|token)|x+"
_WORD_OR_NUMBER = (
    r"[^\W\d_][^\W\d_A-Z]{0,14}|[A-Z]{1,15}|[a-z]{1,12}_[a-z]{1,12}|[A-Z]{1,12}_[A-Z]{1,12}|-?\d{1,15}(?:\.\d+)?"
)
_LETTERS_WITH_DIGITS = r"(?=.*\d)(?=.*[A-Za-z])[\w-]+"
_HYPHENATED_WORDS = r"(?!sk-|.*(?:key|pass|secret|token))[a-z]{2,12}-[a-z]{2,12}"  # such as not-needed
_NOT_FILLED_IN = r"(?i)your[_ -][a-z_ -]+|x+(?:-x+)*"
# JSON aside, settings are one unbroken string, a list of NAME=value, a connection string, or a command's options.
_SETTINGS = r"\S*$|(?:\s*#.*\n)*\s*(?:export )?[\w.-]+=|[\w ]+=[^;\n]*;|(?:.* )?--?[\w.-]+="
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
    waiting = list(variables)
    while waiting:
        name, value = waiting.pop()
        yield from _find_in_variable(name, value)
        if (fields := _json_fields(name, value)) is not None:
            waiting += fields
        elif "=" in value or "@" in value or '":' in value or "PRIVATE KEY" in value:
            secrets = find_in_text(value)
            # CI puts commit messages and issues into variables. What follows "token =" there is usually source code.
            is_free_text = not (_kind_of_name(name) or re.match(_SETTINGS, value))
            yield from filter(_is_generated, secrets) if is_free_text else secrets


def find_in_text(text: str) -> Iterator[Secret]:
    """The secrets in settings of any usual form. All of them put a value after its name, so one search serves all."""
    assignment = r"(?<![\w.-])([\w.-]{1,128})[\"']?[ \t]*[:=][ \t]*"
    netrc_entry = r"(?<!\S)(password)[ \t]+(?![ \t:=])"
    for pattern in (assignment, netrc_entry):
        named_like_secrets = (match for match in re.finditer(pattern, text) if _kind_of_name(match[1]))
        for match in itertools.islice(named_like_secrets, _MOST_SECRETS):
            for value in set(_possible_values(text[match.end() : match.end() + _LONGEST])):
                yield from _find_in_variable(match[1], value)
    if "@" in text:
        for match in re.finditer(f"://{URL_LOGIN}", text):
            if not _is_template(match["secret"]):
                yield Secret(match["secret"], login=f"://{match['before']}")
                yield from find_in_value(match["secret"])
    if "PRIVATE KEY" in text:
        for block in re.findall(r"PRIVATE KEY[A-Z ]{0,8}-----(.*?)(?:-----|\Z)", text, re.DOTALL):
            yield from _lines_of_key(block)


def find_in_value(value: str) -> Iterator[Secret]:
    """What to mask for a value that is known to be a secret: nothing, if that would also change ordinary text."""
    if not _could_be_ordinary_text(value):
        yield Secret(value)
        if "\n" in value:
            yield from _lines_of_key(value)


def is_placeholder(password: str) -> bool:
    """Whether source code or a manual has this in a URL to show where a password will go."""
    return _is_template(password) or bool(re.fullmatch(_PLACEHOLDER, password))


def is_textbook_login(user: str, password: str) -> bool:
    """Whether this is a login that manuals and test setups print, such as guest:guest."""
    return (user, password) == ("scott", "tiger") or (user == password and _could_be_ordinary_text(password))


def _json_fields(name: str, value: str) -> list[tuple[str, str]] | None:
    """The strings in a JSON object or array, each with its field's name. None if `value` is neither."""
    if not value.lstrip().startswith(("{", "[")):
        return None
    try:
        nodes = [(name, from_json(value))]
    except ValueError:
        return None
    for field, node in nodes:
        if isinstance(node, dict):
            nodes += node.items()
        elif isinstance(node, list):
            nodes += [(field, item) for item in node]
    return [(field, node) for field, node in nodes if isinstance(node, str)]


def _is_generated(secret: Secret) -> bool:
    """Whether the value has the form of a key that a machine has made, which no identifier or sentence has."""
    has_form = re.fullmatch(r"(?=.*\d)[\w+/=.~-]+", secret.value)
    return bool(has_form) and _looks_random(secret.value)


def _find_in_variable(name: str, value: str) -> Iterator[Secret]:
    kind = _kind_of_name(name)
    if not kind:
        return
    value = value.strip()
    if kind == "possible":
        if (_looks_random(value) or _has_many_symbols(value)) and "://" not in value:
            yield from find_in_value(value)
        return
    yield from find_in_value(value)
    if credentials := re.fullmatch(r"(?i)(?:bearer|basic|token) +(\S+)", value):
        yield from find_in_value(credentials[1])
    if kind != "password" or not _could_be_ordinary_text(value):
        return
    is_unset = value == name or _is_template(value) or re.fullmatch(_NOT_FILLED_IN, value)
    if not (is_unset or re.fullmatch(_ON_OR_OFF, value)):
        yield Secret(value, name=name)


@functools.lru_cache(maxsize=4096)
def _kind_of_name(name: str) -> Literal["password", "secret", "possible"] | None:
    """What a name says about its value.

    password (DB_PASSWORD): a secret, which is masked beside its name even if it is an ordinary word.
    secret (NPM_AUTH): a secret, unless it could be ordinary text.
    possible (KEY_FOR_CI): a secret only if it looks random.
    """
    if name == "key":  # in JSON and in queries, this usually names a thing to look up
        return "possible"
    if name.endswith(("_API_KEY", "_TOKEN", "_SECRET", "_PASSWORD")):  # spares most runs the long patterns
        return "password"
    if name == "PWD" or not re.search("pass|pwd|secret|token|key|pat(?!h|ible)|auth|cred", name.lower()):
        return None
    words = "_".join(re.findall(r"[a-z]+\d*", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()))
    if not re.search(rf"(?:^|_)(?:{_SECRET_WORD})s?\d*(?:_|$)", words) or re.search(_ABOUT_A_SECRET, words):
        return None
    if re.search(rf"(?:^|_)(?:{_PASSWORD_WORD})\d*$", words):
        return "password"
    if re.search(rf"(?:^|_)(?:{_SECRET_WORD})s?\d*$", words) and not re.search(_LOOKUP_KEY, words):
        return "secret"
    return "possible"


def _could_be_ordinary_text(value: str) -> bool:
    """A short value, one or two words, a number, a placeholder, a path or a plain URL."""
    if len(value) < _SHORTEST:
        return True
    if re.fullmatch(_LETTERS_WITH_DIGITS, value):  # the usual key, which has none of the forms below
        return False
    ordinary_forms = (_WORD_OR_NUMBER, _HYPHENATED_WORDS, _NOT_FILLED_IN, _FILE_NAME)
    if any(re.fullmatch(form, value) for form in ordinary_forms):
        return True
    if re.fullmatch(r"(?:~|\.{0,2})/[\w./@ -]*[._-][\w./@ -]*", value[:512]):  # base64 has slashes, but none of ._-
        return True
    is_path_or_url = re.fullmatch(r"[\w.~-]*/[\w./-]*|[a-z][a-z0-9+]*://\S+", value)
    return (bool(is_path_or_url) and not _looks_random(value)) or _is_template(value[:512])


def _is_template(value: str) -> bool:
    """A generated password may hold a `${a}` by chance, but then the rest of it looks random."""
    rest = re.sub(_TEMPLATE_FIELD, "", value)
    if rest != value:
        return not _looks_random(rest)
    holds_a_key = re.search(r"\d", value) and _looks_random(value)
    return bool(re.fullmatch(_WHOLE_TEMPLATE, value)) and not holds_a_key


def _looks_random(value: str) -> bool:
    """Whether the value, or a stretch of its letters and digits, is something that nobody would write as words."""
    if re.fullmatch(_HEX_OR_UUID, value) and not value.isdigit():
        return True
    if len(re.findall(_CHANGE_OF_KIND, value)) >= max(4, len(value) / 4):
        return True
    for stretch in re.findall(r"[A-Za-z0-9]{8,}", value):
        pieces = re.findall(r"[A-Z]?[a-z]+|[A-Z]+|\d+", stretch)
        if len(stretch) >= 20 or (len(pieces) >= 3 and len(stretch) < 4 * len(pieces)):
            return True
    return False


def _has_many_symbols(value: str) -> bool:
    """Whether it is one word with digits and several different symbols, as a password manager makes them."""
    symbols = set(re.findall(r"[^\w./:,-]", value))
    return len(symbols) >= 3 and " " not in symbols and bool(re.search(r"\d", value))


def _possible_values(rest: str) -> Iterator[str]:
    """What the value at the start of `rest` may be. Formats differ in their escapes and in where a bare value ends."""
    if quoted := re.match(r"""(?s)("{3}|'{3}|"|')((?:\\.|[^\\])*?)\1""", rest):
        value = quoted[2]
        yield value
        if "\\" in value:
            with suppress(ValueError):
                yield from_json(f'"{value}"')
    elif not rest.startswith(("{", "[")):  # an object or a list, whose fields the search reaches later
        line = rest.partition("\n")[0]
        yield re.split(r"\s#", line)[0]
        yield re.split(r"[\s;&\"']", line)[0]


def _lines_of_key(text: str) -> Iterator[Secret]:
    """Each line of a private key is a secret of its own, because grep prints single lines."""
    for line in re.findall(r"[A-Za-z0-9+/]{40,}", text.replace("\\n", "\n")):
        yield Secret(line)
