"""`.env` files."""

import io
import os
from contextlib import suppress
from pathlib import Path

from flue import masking
from flue.errors import FlueError
from flue.inputs import read_text

_LEARNED_BYTES = 2**16  # it may be a stranger's, and each secret costs a pass over every text


def default_env_file(root: Path) -> Path | None:
    file = root / ".env"
    return file if file.exists() and not file.is_dir() else None  # a folder of that name is a virtual environment


def load_env_file(file: Path) -> list[str]:
    """Add the file's variables to the environment, where the shell has not set them. Gives a warning per bad line."""
    values, warnings = read_env_file(file)
    masking.learn(values.items())
    for name, value in values.items():
        if "=" not in name:
            os.environb.setdefault(name.encode(), value.encode())  # as bytes, which any locale can hold
    return warnings


def learn_env_file(file: Path) -> None:
    """Mask the secrets of a file that may not have been loaded, but that a command on the host could print."""
    if os.path.isfile(file) and file.stat().st_size <= _LEARNED_BYTES:
        with suppress(FlueError):
            masking.learn(read_env_file(file)[0].items())


def read_env_file(file: Path) -> tuple[dict[str, str], list[str]]:
    if not file.exists() or file.is_dir():
        raise FlueError("usage_error", f"--env {file}: no such file. Check the path")
    from dotenv.parser import parse_stream

    # The bare parser does not expand ${NAME}, which would silently change a secret that holds a dollar sign.
    bindings = list(parse_stream(io.StringIO(read_text(file, "config_invalid"), newline=None)))
    values = {binding.key: binding.value for binding in bindings if binding.key and binding.value is not None}
    lines = [_line_number(*binding.original) for binding in bindings if binding.error]
    return values, [f"{file}:{line} is not NAME=value and was skipped" for line in lines]


def _line_number(text: str, first_line: int) -> int:
    """The parser takes the blank lines before an entry as part of it."""
    return first_line + text.removesuffix(text.lstrip()).count("\n")
