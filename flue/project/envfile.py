"""`.env` files."""

import io
import os
from collections import ChainMap
from collections.abc import Iterator, Mapping
from pathlib import Path

from flue._util.redaction import register_for_process
from flue.errors import FlueError
from flue.inputs import TEXT_BYTES, read_text


def default_env_file(root: Path) -> Path | None:
    file = root / ".env"
    return file if file.exists() and not file.is_dir() else None  # a folder of that name is a virtual environment


def load_env_file(file: Path) -> list[str]:
    """Add the file's variables to the environment, where the shell has not set them. Gives a warning per bad line."""
    values, warnings = read_env_file(file)
    register_for_process(values)  # those that the shell overrides too
    for name, value in values.items():
        if "=" not in name:
            # As bytes, which any locale can hold.
            os.environb.setdefault(name.encode(), value.encode(errors="surrogateescape"))
    return warnings


def read_env_file(file: Path) -> tuple[dict[str, str], list[str]]:
    """The file's variables, and a warning for each line that is not one."""
    from dotenv.parser import parse_stream

    if not file.exists() or file.is_dir():
        raise FlueError("usage_error", f"the env file {file} does not exist. Check the path")
    values: dict[str, str] = {}
    warnings = []
    room = TEXT_BYTES  # with ${NAME}, each line could double the size of the one before it
    for binding in parse_stream(io.StringIO(read_text(file, "config_invalid"), newline=None)):
        if binding.error:
            warnings.append(f"{file}:{_line_numbers(*binding.original)} is not NAME=value and was skipped")
        elif binding.key and binding.value is not None:
            pieces = []
            for piece in _expand(binding.value, ChainMap(os.environ, values)):
                pieces.append(piece)
                room -= len(piece)
                if room < 0:
                    problem = f"{file} expands to over the limit of {TEXT_BYTES >> 20} MB at {binding.key}"
                    raise FlueError("config_invalid", f"{problem}; shorten that value")
            values[binding.key] = "".join(pieces)
    return values, warnings


def _expand(value: str, variables: Mapping[str, str]) -> Iterator[str]:
    """Expand `${NAME}`, but keep it if NAME is not set. python-dotenv drops it, which would garble such a secret."""
    from dotenv.variables import Variable, parse_variables

    for atom in parse_variables(value):
        if isinstance(atom, Variable) and atom.default is None and atom.name not in variables:
            yield f"${{{atom.name}}}"
        else:
            yield atom.resolve(variables)


def _line_numbers(text: str, start: int) -> str:
    """The lines of a bad entry, without the blank lines before it. An open quote makes an entry span several."""
    first = start + text.removesuffix(text.lstrip()).count("\n")
    last = start + text.rstrip().count("\n")
    return f"{first}-{last}" if last > first else str(first)
