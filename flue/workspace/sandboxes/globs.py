"""Patterns for paths. One without a slash matches a file's name at any depth, as in `.gitignore`."""

import re

from flue.authoring.tools import ToolError

_LENGTH = 1000
_ALTERNATIVES = 256


class Glob:
    def __init__(self, pattern: str) -> None:
        if not 0 < len(pattern) <= _LENGTH or "\0" in pattern:
            raise ToolError(f"A glob has 1 to {_LENGTH} characters, as in **/*.py.")
        if pattern.startswith("!") or ".." in pattern.split("/")[:-1]:
            raise ToolError(
                "A glob cannot start with `!` or go up with `../`. Say what to find, and where with `path`."
            )
        plain = [f"{text}**" if text.endswith("/") else text for text in _expand(pattern)]
        try:
            self.matches = re.compile("|".join(map(_translate, plain)), re.DOTALL).fullmatch
        except re.error as error:
            raise ToolError(f"{pattern} is not a valid glob: {error.msg}.") from None
        self.rough = sorted({"/".join(map(_loosen, text.split("/"))) for text in map(_from_anywhere, plain)})
        """Globs that any search program understands and can narrow by. They match all that this one does, and more."""
        self.names = sorted({text.rpartition("/")[2].replace("**", "*") or "*" for text in self.rough})


def _from_anywhere(pattern: str) -> str:
    return "**/" + pattern.removeprefix("./").lstrip("/").removeprefix("**/")


def _loosen(segment: str) -> str:
    return segment if segment == "**" else re.sub(r"(?:\[.*\]|[^\w.-])+", "*", segment, flags=re.DOTALL)


def _expand(pattern: str) -> list[str]:
    """One pattern for each choice in braces."""
    done, waiting = [], [pattern]
    while waiting:
        text = waiting.pop()
        if braces := re.search(r"\{([^{}]*,[^{}]*)\}", text):
            waiting += [text[: braces.start()] + choice + text[braces.end() :] for choice in braces[1].split(",")]
        else:
            done.append(text)
        if len(done) + len(waiting) > _ALTERNATIVES:
            raise ToolError(f"A glob may have at most {_ALTERNATIVES} alternatives.")
    return done


def _translate(pattern: str) -> str:
    pattern = pattern.removeprefix(".") if pattern.startswith("./") else pattern
    pattern = pattern.lstrip("/") if "/" in pattern else f"**/{pattern}"
    *folders, name = re.sub(r"(?<![^/])(\*\*/)+", "**/", pattern).split("/")
    above = "".join("(?:.*/)?" if folder == "**" else f"{_segment(folder)}/" for folder in folders)
    return above + (".+" if name == "**" else _segment(name))


def _segment(text: str) -> str:
    first, *rest = (re.sub(r"\[!?[^\]]+\]|\\?.", _piece, run) for run in re.split(r"(?<!\\)\*+", text))
    # Atomic groups, as in fnmatch: many stars must not make matching exponential.
    return first + "".join(f"(?>[^/]*?{run})" for run in rest[:-1]) + "".join(f"[^/]*{run}" for run in rest[-1:])


def _piece(found: re.Match[str]) -> str:
    """The regular expression for `?`, for one character, which may be escaped, or for a class in brackets."""
    if (text := found[0]) == "?":
        return "[^/]"
    if len(text) <= 2:
        return re.escape(text[-1])
    negated = text[1] in "!^" and len(text) > 3
    members = text[2:-1] if negated else text[1:-1]
    ranges = "-".join(map(re.escape, re.split("-+", members)))
    return f"[^/{ranges}]" if negated else f"[{ranges}]"
