"""Text and JSON from users, models and tools, made fit to store and to show."""

import codecs
import re
import sys
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, TypeVar, cast, overload

import msgspec

T = TypeVar("T")

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_TERMINAL_SEQUENCE = r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)|\r(?=\n|\Z)"


def decode(data: bytes, errors: str = "strict") -> str:
    """UTF-8, or UTF-16 if a byte order mark says so. Raises UnicodeDecodeError."""
    return incremental_decoder(errors).decode(data, final=True)


def incremental_decoder(errors: str) -> codecs.IncrementalDecoder:
    """Like `decode`, for bytes that arrive in pieces."""
    import webencodings  # type: ignore[import-untyped]

    return cast(codecs.IncrementalDecoder, webencodings.IncrementalDecoder("utf-8", errors))


def fix_surrogates(text: str) -> str:
    """Join split surrogate pairs and replace lone surrogates, which UTF-8 cannot hold."""
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def printable(text: str) -> str:
    """Drop terminal sequences and spell out other control characters, in a way that keeps JSON valid."""
    if not _CONTROL.search(text):
        return text
    return _CONTROL.sub(lambda found: f"\\u{ord(found[0]):04x}", re.sub(_TERMINAL_SEQUENCE, "", text))


def one_line(text: str, width: int) -> str:
    """The start of `text` on one line of at most `width` characters."""
    line = " ".join(text[: width * 4].split())
    return line if len(line) <= width and len(text) <= width * 4 else line[: width - 1] + "…"


def cap(text: str, limit: int) -> str:
    """At most `limit` bytes of valid text: its start and its end, around a marker."""
    data = text.encode()
    if len(data) <= limit:
        return text
    marker = f"\n[truncated: the middle of {len(data):,} bytes is left out]\n"
    tail = limit // 5
    return data[: limit - tail - len(marker)].decode(errors="ignore") + marker + data[-tail:].decode(errors="ignore")


def _simplify(value: Any) -> Any:
    """A value that msgspec cannot encode, in a form that it can. Raises TypeError."""
    from flue._util import tabular

    if (plain := tabular.to_plain(value)) is not NotImplemented:
        return plain
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json", by_alias=True, fallback=_to_builtins)
    if hasattr(value, "__fspath__"):
        return str(value)
    if isinstance(value, Mapping) or f"{type(value).__module__}.{type(value).__name__}" == "sqlite3.Row":
        return dict(value)
    if core := sys.modules.get("pydantic_core"):  # URLs, addresses and the other values that pydantic makes
        with suppress(ValueError):
            return core.to_jsonable_python(value)
    raise TypeError(f"{type(value).__name__} is not a JSON value")


def _simplify_or_describe(value: Any) -> Any:
    try:
        return _simplify(value)
    except TypeError:
        return str(value)


def _to_builtins(value: Any) -> Any:
    return msgspec.to_builtins(value, enc_hook=_simplify)


_encoder = msgspec.json.Encoder(enc_hook=_simplify)
_describing_encoder = msgspec.json.Encoder(enc_hook=_simplify_or_describe)


def to_json(value: Any) -> bytes:
    """Raises TypeError if JSON cannot hold the value. NaN and infinities become null."""
    return _encode(value, _encoder)


def to_text(value: Any) -> str:
    """The value's JSON, for a reader. Only the parts that JSON cannot hold are given as their `str()`."""
    try:
        encoded = _encode(value, _describing_encoder).decode()
    except TypeError:  # a key that JSON cannot hold, such as a tuple
        return str(value)
    is_described = encoded.startswith('"') and from_json(encoded) == fix_surrogates(str(value))
    return str(value) if is_described else encoded


def _encode(value: Any, encoder: msgspec.json.Encoder) -> bytes:
    try:
        return encoder.encode(value)
    except UnicodeEncodeError:
        return encoder.encode(_fix_all_surrogates(msgspec.to_builtins(value, enc_hook=encoder.enc_hook)))


def _fix_all_surrogates(value: Any) -> Any:
    if isinstance(value, dict):
        return {_fix_all_surrogates(key): _fix_all_surrogates(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_fix_all_surrogates(item) for item in value]
    return fix_surrogates(value) if isinstance(value, str) else value


@overload
def from_json(data: bytes | str, type: type[T]) -> T: ...
@overload
def from_json(data: bytes | str, type: Any = Any) -> Any: ...
def from_json(data: bytes | str, type: Any = Any) -> Any:
    """Parse JSON, also with the broken Unicode that msgspec refuses. Raises ValueError."""
    try:
        try:
            return msgspec.json.decode(data, type=type)
        except msgspec.ValidationError:
            raise
        except (msgspec.DecodeError, UnicodeError):
            import json

            text = data if isinstance(data, str) else data.decode(errors="replace")
            return msgspec.convert(json.loads(text, parse_constant=_refuse_constant), type)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def _refuse_constant(name: str) -> None:
    raise ValueError(f"{name} is not a JSON value")


def in_json(text: str) -> str:
    """The text as it is written inside a JSON string."""
    return to_json(text).decode()[1:-1]


def json_copy(value: Any) -> Any:
    """The plain JSON value that storing and reading `value` would give."""
    return msgspec.json.decode(to_json(value))


def canonical_json(value: Any) -> str:
    """The same text for equal values, whatever the order of their keys. Stored digests depend on its exact form."""
    import json

    return json.dumps(value, sort_keys=True)


def digest(value: Any) -> str:
    from hashlib import blake2b

    return blake2b(to_json(value), digest_size=16).hexdigest()
