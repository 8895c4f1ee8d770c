"""Patterns for paths. A pattern without a slash matches a file's name at any depth, as in `.gitignore`."""

import re

from flue.authoring.tools import ToolError

_MAX_LENGTH = 1000
_MAX_ALTERNATIVES = 256


class Glob:
    def __init__(self, pattern: str) -> None:
        from wcmatch import glob

        if not 0 < len(pattern) <= _MAX_LENGTH or "\0" in pattern:
            raise ToolError(f"A glob has 1 to {_MAX_LENGTH} characters, as in **/*.py.")
        if pattern.startswith("!") or ".." in pattern.split("/")[:-1]:
            raise ToolError(
                "A glob cannot start with `!` or go up with `../`. Say what to find, and where with `path`."
            )
        alternatives = [_match_whole_path(alternative) for alternative in _expand_braces(pattern)]
        self._matcher = glob.compile(alternatives, flags=glob.GLOBSTAR | glob.DOTGLOB | glob.FORCEUNIX)
        self.coarse = sorted({_loosen(alternative) for alternative in alternatives})
        """Simple globs, by which any search program can narrow its work. They match all that this does, and more."""
        self.names = sorted({coarse.rpartition("/")[2].replace("**", "*") or "*" for coarse in self.coarse})
        """Like `coarse`, but for the file's name alone."""

    def matches(self, path: str) -> bool:
        """`path` is relative to the folder that is searched."""
        return self._matcher.match(path)


def _expand_braces(pattern: str) -> list[str]:
    import bracex

    try:
        return bracex.expand(pattern, keep_escapes=True, limit=_MAX_ALTERNATIVES) or [pattern]
    except (bracex.ExpansionLimitException, RecursionError):
        raise ToolError(f"A glob may have at most {_MAX_ALTERNATIVES} alternatives.") from None


def _match_whole_path(pattern: str) -> str:
    """Rewrite `pattern` so that it matches a whole relative path."""
    if pattern.endswith("/"):
        pattern += "**"
    if "/" not in pattern:
        return f"**/{pattern}"
    return "/".join(segment for segment in pattern.split("/") if segment not in ("", "."))


def _loosen(pattern: str) -> str:
    """Let `pattern` start at any depth, and put `*` in place of all that is not a plain character."""
    parts = pattern.removeprefix("**/").split("/")
    loose = (part if part == "**" else re.sub(r"(?s)(?:\[.*\]|[^\w.-])+", "*", part) for part in parts)
    return "**/" + "/".join(loose)
