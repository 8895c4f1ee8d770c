"""The deny rules of Claude Code's `.claude/settings.json`, applied to the workspace tools."""

import os
import re
from collections.abc import Callable, Iterator
from fnmatch import fnmatchcase
from pathlib import Path

from msgspec import Struct

from flue._util.text import from_json
from flue.authoring.tools import ToolError
from flue.workspace.context.documents import read_file_text
from flue.workspace.sandboxes.files import inside

SETTINGS_NAMES = ("settings.json", "settings.local.json")

# Our tools that a rule for each of Claude Code's tools covers.
_COVERED = {
    "Read": ("read", "grep", "glob", "edit"),
    "Grep": ("grep",),
    "Glob": ("glob",),
    "Edit": ("edit", "write"),
    "MultiEdit": ("edit",),
    "Write": ("write",),
    "Bash": ("bash",),
}
_RULE = r"(?s)(\w+)(?:\((.*)\))?"
# The text between two of the shell's operators, which do not count inside quotes.
_SIMPLE_COMMAND = r"""(?:"[^"]*"|'[^']*'|\\.|[^;&|\n()`])+"""
_PREAMBLE = r"^(?:(?:\w+=\S*|[{!]|if|then|else|while|do|time|env|command|exec|nohup) )+"


class _Rule(Struct, frozen=True):
    source: str
    """The rule as it was written, and its file."""
    tools: tuple[str, ...]
    matches: Callable[[str], bool]


class _Permissions(Struct):
    deny: list[str] = []
    ask: list[str] = []


class _Settings(Struct):
    permissions: _Permissions | None = None


class DenyRules:
    def __init__(self) -> None:
        self._rules: list[_Rule] = []

    def load(self, file: Path, name: str, project: Path) -> Iterator[str]:
        """Add the rules of a settings file, and yield a warning for those that hold only in part or not at all.

        Relative paths start at `project`. Raises ValueError if the file cannot be read.
        """
        permissions = from_json(read_file_text(file).strip() or "{}", _Settings).permissions or _Permissions()
        ignored = list(permissions.ask)
        file_rules = []
        for text in permissions.deny:
            parsed = re.fullmatch(_RULE, text.strip())
            if not parsed or parsed[1] not in _COVERED:
                ignored.append(text)
                continue
            tool, pattern = parsed.groups()
            matches = _command_matcher(pattern or "*") if tool == "Bash" else _path_matcher(pattern or "//**", project)
            self._rules.append(_Rule(f"{text} in {name}", _COVERED[tool], matches))
            if tool != "Bash":
                file_rules.append(text)
        if file_rules:
            yield f"{name}: the file tools obey these deny rules, but the shell does not: {', '.join(file_rules)}"
        if ignored:
            yield f"{name}: these permission rules are not applied: {', '.join(ignored)}"

    def check_path(self, tool: str, path: str) -> None:
        """Raise ToolError if a rule keeps `tool` from the absolute `path`, or from the file that it links to."""
        if self._rules and "\0" not in path:
            self._check(tool, [path, os.path.realpath(path)])

    def hides(self, path: str) -> bool:
        return any("read" in rule.tools and rule.matches(path) for rule in self._rules)

    def check_command(self, command: str) -> None:
        """Raise ToolError if a rule matches the command line or one of its commands."""
        if self._rules:
            commands = (" ".join(part.split()) for part in (command, *re.findall(_SIMPLE_COMMAND, command)))
            self._check("bash", [re.sub(_PREAMBLE, "", part) for part in commands])

    def _check(self, tool: str, subjects: list[str]) -> None:
        for rule in self._rules:
            if tool in rule.tools and any(map(rule.matches, subjects)):
                raise ToolError(f"This call was denied by the rule {rule.source}. Do not try to work around that.")


def _command_matcher(pattern: str) -> Callable[[str], bool]:
    """`*` is the only wildcard. At the end, `:*` and ` *` stand for any arguments, or none."""
    pattern = re.sub(r"[?\[]", r"[\g<0>]", " ".join(pattern.split()))
    prefix = re.sub(r"[: ]\*$", "", pattern)
    forms = (pattern,) if prefix == pattern else (prefix, prefix + (" *" if prefix[-1:].isalnum() else "*"))
    return lambda command: any(fnmatchcase(command, form) for form in forms)


def _path_matcher(pattern: str, project: Path) -> Callable[[str], bool]:
    """A pattern is written as in `.gitignore`. It starts at the root after `//`, and at the home folder after `~/`."""
    from pathspec import GitIgnoreSpec

    base = project
    if pattern.startswith("//"):
        base = Path("/")
    elif pattern.startswith("~/"):
        base = Path.home()
    spec = GitIgnoreSpec.from_lines([re.sub(r"^[/~.]/", "/", pattern)])

    def matches(path: str) -> bool:
        if not inside(path, base):
            return False
        return spec.match_file(path.removeprefix(str(base)).lstrip("/") + "/" * os.path.isdir(path))

    return matches
