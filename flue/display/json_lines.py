"""JSON as the commands print it."""

from collections.abc import Callable

from flue._util.text import to_json

Write = Callable[[str], object]

# Some readers end a line at the first three. GitHub's and Azure's runners obey the last two anywhere in a line.
_ESCAPES = {
    "\u2028": r"\u2028",
    "\u2029": r"\u2029",
    "\x85": r"\u0085",
    "##[": r"##\u005b",
    "##vso[": r"##vso\u005b",
}


def json_line(value: object) -> str:
    """`value` as one line of JSON that neither a line reader nor a CI runner can mistake for something else."""
    line = to_json(value).decode()
    for text, escaped in _ESCAPES.items():
        line = line.replace(text, escaped)
    return line + "\n"
