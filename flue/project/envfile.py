"""`.env` files."""

import io
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from flue._util.redaction import register_for_process, secrets_in
from flue.errors import FlueError
from flue.inputs import read_text

_SEARCHED_BYTES = 2**16  # it may be a stranger's, and each secret costs a pass over the text


def default_env_file(root: Path) -> Path | None:
    file = root / ".env"
    return file if file.exists() and not file.is_dir() else None  # a folder of that name is a virtual environment


def load_env_file(file: Path) -> list[str]:
    """Add the file's variables to the environment, where the shell has not set them. Gives a warning per bad line."""
    values, warnings = read_env_file(file)
    register_for_process(values)  # those that the shell overrides too
    for name, value in values.items():
        if "=" not in name:
            os.environb.setdefault(name.encode(), value.encode())  # as bytes, which any locale can hold
    return warnings


def secrets_of(files: Iterable[Path]) -> list[str]:
    """For files that may not have been loaded, but that a command on the host could print."""
    secrets: list[str] = []
    for file in filter(os.path.isfile, files):
        with suppress(OSError), open(file, encoding="utf-8-sig", errors="replace") as text:
            secrets += secrets_in(_parse(text.read(_SEARCHED_BYTES))[0].items())
    return secrets


def read_env_file(file: Path) -> tuple[dict[str, str], list[str]]:
    if not file.exists() or file.is_dir():
        raise FlueError("usage_error", f"--env {file}: no such file. Check the path")
    values, bad_lines = _parse(read_text(file, "config_invalid"))
    return values, [f"{file}:{lines} is not NAME=value and was skipped" for lines in bad_lines]


def _parse(text: str) -> tuple[dict[str, str], list[str]]:
    from dotenv.parser import parse_stream

    # The bare parser does not expand ${NAME}, which would silently change a secret that holds a dollar sign.
    bindings = list(parse_stream(io.StringIO(text, newline=None)))
    values = {binding.key: binding.value for binding in bindings if binding.key and binding.value is not None}
    return values, [_lines(*binding.original) for binding in bindings if binding.error]


def _lines(text: str, start: int) -> str:
    """The parser takes the blank lines before an entry as part of it, and after an open quote further lines too."""
    first, last = start + text.removesuffix(text.lstrip()).count("\n"), start + text.rstrip().count("\n")
    return f"{first}-{last}" if last > first else str(first)
