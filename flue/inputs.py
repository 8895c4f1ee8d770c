"""Reading what users hand over: files, messages, attachments and JSON, each within a stated limit."""

import math
import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from flue._util.text import decode, fix_surrogates, from_json
from flue.errors import ErrorType, FlueError
from flue.messages import IMAGE_BYTES, Attachment, Document, Image, image_type, is_pdf

TEXT_BYTES = 16 * 2**20
"""The limit of a message, a text attachment, creation data and any settings file."""
NESTING = 100
ID_LENGTH = 255
DEFAULT_TIMEOUT = 3600.0
"""In seconds. It limits a run, and also the wait for another run of the same conversation."""


def read_bytes(path: Path, error: ErrorType, limit: int = TEXT_BYTES) -> bytes:
    """The content of a file or a pipe; `-` is stdin."""
    try:
        with open(sys.stdin.fileno(), "rb", closefd=False) if str(path) == "-" else path.open("rb") as file:
            data = file.read(limit + 1)
    except (OSError, ValueError, AttributeError) as cause:
        reason = getattr(cause, "strerror", None) or "it cannot be opened"
        raise FlueError(error, f"cannot read {_label(path)}: {reason}. Check the path") from None
    if len(data) > limit:
        raise FlueError(error, f"{_label(path)} is over the limit of {limit >> 20} MB; pass less, or split it")
    return data


def read_text(path: Path, error: ErrorType) -> str:
    """The text of a file or a pipe; `-` is stdin."""
    return decode_text(read_bytes(path, error), _label(path), error)


def empty_stdin() -> None:
    """Replace stdin with an empty file, so that a tool's child process, such as ssh, cannot swallow the input."""
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)


def decode_text(data: bytes, name: str, error: ErrorType) -> str:
    """Every text input is decoded here. It must be UTF-8, or UTF-16 with a byte order mark."""
    try:
        text = decode(data)
    except UnicodeDecodeError as cause:
        line = cause.object[: cause.start].decode(cause.encoding).count("\n") + 1
        raise not_text(f"line {line} of {name}", error) from None
    if "\0" in text:
        raise not_text(name, error)
    return text


def not_text(name: str, error: ErrorType) -> FlueError:
    guess = "it may be in a Windows code page, in UTF-16 without a byte order mark, or binary"
    return FlueError(error, f"{name} is not UTF-8 text ({guess}); save it as UTF-8")


def parse_json(text: str, name: str, error: ErrorType) -> Any:
    try:
        value: Any = from_json(text)
    except ValueError as cause:
        raise FlueError(error, f"{name} is not valid JSON: {cause}. Correct it and try again") from None
    check_nesting(value, name, error)
    return value


def check_nesting(value: Any, name: str, error: ErrorType) -> None:
    level = [value]
    for _ in range(NESTING + 1):
        containers = [item.values() if isinstance(item, dict) else item for item in level if type(item) in (dict, list)]
        if not containers:
            return
        level = [item for container in containers for item in container]
    raise FlueError(error, f"{name} is nested more than {NESTING} levels deep; flatten it")


def seconds_from(variable: str, default: float) -> float:
    """A time limit that the environment may change."""
    text = os.environ.get(variable, "").strip()
    with suppress(ValueError):
        if 0 < (seconds := float(text or default)) < math.inf:
            return seconds
    raise FlueError("config_invalid", f"{variable} is {text!r}; set it to a number of seconds above 0")


def attach_file(path: Path) -> Attachment:
    """A text file, or an image or a PDF if that is what it holds."""
    data = read_bytes(path, "invalid_request", IMAGE_BYTES)
    name = fix_surrogates(_label(path))
    if image_type(data):
        return Attachment(name, image=Image.from_bytes(data, name))
    if is_pdf(data):
        return Attachment(name, document=Document.from_bytes(data, name))
    if len(data) > TEXT_BYTES:
        raise FlueError("invalid_request", f"{name} is over the limit of {TEXT_BYTES >> 20} MB; attach a part of it")
    return Attachment(name, text=decode_text(data, name, "invalid_request"))


def attach_image(path: Path) -> Attachment:
    name = fix_surrogates(_label(path))
    return Attachment(name, image=Image.from_bytes(read_bytes(path, "invalid_request", IMAGE_BYTES), name))


def _label(path: Path) -> str:
    return "stdin" if str(path) == "-" else str(path)
