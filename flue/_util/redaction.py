"""Keeps secrets out of tool results, errors and records.

Each run has a `Redactor`. The functions of this module use the one that is active, and outside a run the process's.
"""

import functools
import logging
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from urllib.parse import quote, quote_plus

from flue._util.secrets import (
    URL_LOGIN,
    Secret,
    find_in_text,
    find_in_value,
    find_in_variables,
    is_placeholder,
    is_textbook_login,
)
from flue._util.text import decode, fix_surrogates, in_json

MASK = "[masked]"

_FILE_BYTES = 2**16
"""How much of a credential file is searched. The file may be a stranger's, and each secret costs a pass over a text."""
# An @ that follows a complete host is no login. It belongs to an email address in the query or in the next CSV cell.
_HOST = r"(?:localhost|[\w-]{1,63}\.[\w.-]{1,200})(?::\d{2,5})?[,;|?#]"

_active: ContextVar["Redactor | None"] = ContextVar("redactor", default=None)
_in_use: dict[int, "Redactor"] = {}
"""The redactors that are active somewhere in the process."""


class Redactor:
    """The secrets of one run. It also knows those of the redactor that was active when it was made."""

    def __init__(self) -> None:
        self.has_masked = False
        """Whether this redactor, or one that was made under it, has changed a text."""
        self._parent = _active.get()
        self._secrets: frozenset[Secret] = frozenset()
        self._file_secrets: frozenset[Secret] = frozenset()
        self.read_environment()

    @contextmanager
    def active(self) -> Iterator[None]:
        """Make `mask` and `register` use this redactor, here and in the tasks and tool threads started from here."""
        token = _active.set(self)
        _in_use[id(token)] = self
        try:
            yield
        finally:
            del _in_use[id(token)]
            _active.reset(token)

    def read_environment(self) -> None:
        """Learn the secrets that are in the environment now. They stay known if they are removed from it."""
        self.learn(_process.read_environment())

    def register(self, *secrets: str) -> None:
        """Mask these values, whatever they are called, unless they could be ordinary text."""
        self.learn(secret for value in secrets for secret in find_in_value(value))

    def register_variables(self, variables: Mapping[str, str]) -> None:
        """Mask the secrets among these variables, headers or settings."""
        self.learn(find_in_variables(variables.items()))

    def register_file(self, path: Path) -> None:
        """Mask the secrets in a credential file. A file that cannot be read holds none."""
        self._file_secrets = self._file_secrets.union(find_in_text(_start_of_file(path)))

    def mask(self, text: str) -> str:
        masked = _mask(text, _union(self.known(), *(redactor._file_secrets for redactor in self._lineage())))
        if masked != text:
            for redactor in self._lineage():
                redactor.has_masked = True
        return masked

    def learn(self, secrets: Iterable[Secret]) -> None:
        self._secrets = _union(self._secrets, frozenset(secrets))

    def known(self) -> frozenset[Secret]:
        return _union(_process.secrets, *(redactor._secrets for redactor in self._lineage()))

    def _lineage(self) -> Iterator["Redactor"]:
        redactor: Redactor | None = self
        while redactor:
            yield redactor
            redactor = redactor._parent


class _ProcessSecrets:
    """What is masked where no redactor is active: before the first run, and on threads that belong to no run."""

    def __init__(self) -> None:
        self.secrets: frozenset[Secret] = frozenset()
        """Registered outside any run, like those of a command's `.env`. Every run masks them."""
        self._in_environment: frozenset[Secret] | None = None

    def read_environment(self) -> frozenset[Secret]:
        self._in_environment = _find_in_environment(tuple(os.environb.items()))
        return self._in_environment

    def learn(self, secrets: Iterable[Secret]) -> None:
        self.secrets = self.secrets.union(secrets)

    def known(self) -> frozenset[Secret]:
        in_environment = self.read_environment() if self._in_environment is None else self._in_environment
        # A thread that a tool has started does not know its run, so it masks the secrets of all runs under way.
        of_runs = {redactor.known() for redactor in list(_in_use.values())}
        return _union(self.secrets, in_environment, *of_runs)


_process = _ProcessSecrets()


def mask(text: str) -> str:
    active = _active.get()
    return active.mask(text) if active else _mask(text, _process.known())


def mask_shown(text: str) -> str:
    """Mask the model's own words and calls for display, without the secrets of the run's credential files.

    The model never saw their values, and a stranger's file could otherwise hide a command from the user.
    """
    return _mask(text, _current().known())


def unfinished(text: str) -> str:
    """The end of `text` that may be the start of a secret, and so must wait for more text before it is shown."""
    forms = _written_forms(_current().known())
    longest = max(map(len, forms), default=0)
    ends = (text[-size:] for size in range(min(longest, len(text)), 0, -1))
    return next((end for end in ends if any(form.startswith(end) for form in forms)), "")


def register(*secrets: str) -> None:
    """Mask these values, whatever they are called, unless they could be ordinary text."""
    _current().learn(secret for value in secrets for secret in find_in_value(value))


def register_variables(variables: Mapping[str, str]) -> None:
    """Mask the secrets among these variables, headers or settings."""
    _current().learn(find_in_variables(variables.items()))


def register_file(path: Path) -> None:
    """Mask the secrets in a credential file: dotenv, npmrc, netrc, INI, TOML, YAML, JSON or PEM."""
    if active := _active.get():
        active.register_file(path)
    else:
        _process.learn(find_in_text(_start_of_file(path)))


def register_for_process(variables: Mapping[str, str]) -> None:
    """Mask the secrets among these variables in every run and on every thread, from now on."""
    _process.learn(find_in_variables(variables.items()))


def read_environment() -> None:
    """Learn the secrets that the user's code has added to the environment."""
    _current().read_environment()


def _current() -> Redactor | _ProcessSecrets:
    return _active.get() or _process


@functools.lru_cache(maxsize=1)
def _find_in_environment(variables: tuple[tuple[bytes, bytes], ...]) -> frozenset[Secret]:
    return frozenset(find_in_variables((os.fsdecode(name), os.fsdecode(value)) for name, value in variables))


def _union(*sets: frozenset[Secret]) -> frozenset[Secret]:
    """Gives the largest set itself if it holds the others, so that the runs of a batch share one."""
    largest = max(sets, key=len)
    others = [other for other in sets if other is not largest and not other <= largest]
    return largest.union(*others) if others else largest


def _start_of_file(path: Path) -> str:
    with suppress(OSError):
        if os.path.isfile(path):  # reading a pipe could wait for ever
            with open(path, "rb") as file:
                return decode(file.read(_FILE_BYTES), errors="replace")
    return ""


def _mask(text: str, secrets: frozenset[Secret]) -> str:
    everywhere, in_place = _search_plan(secrets)
    for spelling in everywhere:
        text = text.replace(spelling, MASK)
    for secret in in_place:
        if secret.login:
            text = text.replace(f"{secret.login}{secret.value}@", f"{secret.login}{MASK}@")
        elif secret.name in text:
            text = re.sub(_assignment(secret), rf"\g<before>{MASK}", text)
    if "://" in text and "@" in text:
        text = re.sub(f"://(?!{_HOST}){URL_LOGIN}", lambda match: _mask_login(match, in_place), text)
    return text


def _mask_login(match: re.Match[str], weak_secrets: list[Secret]) -> str:
    password = match["secret"]
    is_ours = any(secret.value == password for secret in weak_secrets)
    is_example = is_textbook_login(match["before"].removesuffix(":"), password) and not is_ours
    return match[0] if is_example or is_placeholder(password) else f"://{match['before']}{MASK}@"


def _assignment(secret: Secret) -> str:
    """A pattern for NAME=value, and for the "NAME": "value" of a printed environment. Both may be inside JSON."""
    quote_mark = r"""\\?["']"""
    name = rf"(?:(?<![\w-])|(?<=\\n)|(?<=-e)){re.escape(secret.name)}"
    equals = rf"[ \t]*=[ \t]*(?:{quote_mark})?|{quote_mark}: ?{quote_mark}"
    value = "|".join(map(re.escape, {secret.value, in_json(secret.value)}))
    return rf"(?P<before>{name}(?:{equals}))(?:{value})(?![\w-]|\.\w)"


@functools.lru_cache(maxsize=32)
def _search_plan(secrets: frozenset[Secret]) -> tuple[list[str], list[Secret]]:
    """The texts to mask everywhere, and the secrets to mask only in their place.

    The longest come first, so that a secret that holds another is masked whole.
    """
    in_place = [secret for secret in secrets if secret.name or secret.login]
    everywhere = {spelling for secret in secrets.difference(in_place) for spelling in _spellings(secret.value)}
    return (
        sorted(everywhere, key=lambda spelling: (-len(spelling), spelling)),
        sorted(in_place, key=lambda secret: (-len(secret.value), secret)),
    )


def _written_forms(secrets: frozenset[Secret]) -> list[str]:
    everywhere, in_place = _search_plan(secrets)
    return everywhere + [f"{secret.name}={secret.value}" for secret in in_place if secret.name]


def _spellings(secret: str) -> set[str]:
    """Plain, in JSON, in a Python literal and in a URL, and each of those inside JSON, as in a call's arguments."""
    valid = fix_surrogates(secret)
    spellings = {secret, in_json(secret), repr(secret)[1:-1], quote(valid), quote_plus(valid)}
    return spellings | set(map(in_json, spellings))


def _mask_record(record: logging.LogRecord) -> bool:
    read_environment()  # the record may describe the failure of a tool that has just set a variable
    record.msg = mask(logging.Formatter().format(record))
    record.args = record.exc_info = record.exc_text = None
    return True


log = logging.getLogger("flue")
"""flue's logger. It masks each record itself, because an agent file may add handlers that would not."""
log.addFilter(_mask_record)
