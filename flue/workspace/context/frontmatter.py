"""Markdown with front matter, as people write it: often not quite YAML."""

import re
import textwrap
from contextlib import suppress

from msgspec import Struct

from flue._util.text import fix_surrogates

_BLOCK = r"(?sm)\s*---[ \t]*\n(.*?)^[ \t]*(?:---|\.\.\.)[ \t]*$"
_KEY = r"""(?m)^["']?(\w[\w-]*)["']?[ \t]*:(?!//)"""
_SURE_KEYS = ("description", "paths", "globs", "alwaysapply")
# Keys in lower case, each with any indented lines or list items. `Note: never push` is more likely a sentence.
_PLAIN_MAPPING = r"\s*+(?:[a-z][\w-]*+:(?:[ \t].*+)?\n(?:(?:[ \t-].*+)?\n)*+)++[ \t]*"
_YAML_CHARACTERS = 4096  # the parser is slow, and no field that we read is that long


class Document(Struct, frozen=True):
    fields: dict[str, str]
    """Each top-level key, with its value as it was written."""
    body: str

    def text(self, key: str) -> str:
        """Prose, in which `#` and `:` mean themselves."""
        raw = self.fields.get(key, "").strip()
        value = _yaml(raw) if raw.startswith(("'", '"', "|", ">")) else None
        if not isinstance(value, str):
            value = re.sub(r"\A[|>][+-]?\s", "", raw)
        return " ".join(fix_surrogates(value).split())

    def word(self, key: str) -> str:
        """A short value, after which `#` starts a comment."""
        return self.text(key).partition(" #")[0]

    def items(self, key: str) -> list[str]:
        """A list, in either YAML style or with commas."""
        raw = re.sub(r"(?m)(^|\s)#.*|^[ \t]*- ", "", self.fields.get(key, "")).strip()
        raw = raw[1:-1] if raw.startswith("[") and raw.endswith("]") else raw
        items = (item.strip().strip("'\"") for item in re.findall(r"(?:\{[^{}\n]*\}|[^,\n])+", raw))
        return [item for item in items if item]


def parse(text: str) -> Document:
    """Split off the front matter. Prose between two horizontal rules is not front matter, and stays in the body."""
    text = re.sub(r"\r\n?", "\n", text)
    block = re.match(_BLOCK, text)
    if not block:
        return Document({}, text.strip())
    without_comments = re.sub(r"(?m)^#.*\n", "", textwrap.dedent(block[1]))
    _, *pairs = re.split(_KEY, without_comments)
    fields = dict(zip(map(str.lower, pairs[::2]), pairs[1::2], strict=True))
    if block[1].strip() and fields.keys().isdisjoint(_SURE_KEYS) and not re.fullmatch(_PLAIN_MAPPING, without_comments):
        return Document({}, text.strip())
    return Document(fields, text[block.end() :].strip())


def _yaml(value: str) -> object:
    """Each value is parsed alone, so that a fault in one field does not spoil the others."""
    if len(value) > _YAML_CHARACTERS:
        return None
    if plain := re.fullmatch(r""""([^"\\]*)"|'([^']*)'""", value):  # saves importing the parser
        return plain[1] or plain[2] or ""
    import yaml

    with suppress(yaml.YAMLError, RecursionError, ValueError, OverflowError):
        return yaml.load(f"key: {value}", yaml.BaseLoader)["key"]
    return None
