"""What git is told inside the sandbox, where the home folder is hidden and some files cannot be removed."""

import os
import re
import subprocess
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from flue._util.processes import child_environment
from flue.workspace.sandboxes.files import content_of
from flue.workspace.sandboxes.git import checkout_of
from flue.workspace.sandboxes.isolated.layout import SUPPORT
from flue.workspace.sandboxes.programs import host_program

# An allowlist, because tokens are kept in http, url, credential and any section that some tool has made up.
_SECTIONS = """add alias am apply author blame branch checkout clean commit committer core diff fetch filter gpg grep
i18n init log merge pull push rebase rerere safe stash status submodule tag user"""
_NAME_FILES = ("core.attributesfile", "commit.template")
IGNORE_FILE = "ignore"


class UserConfig:
    """The user's own git settings as they hold in `root`, with includes resolved and without credentials."""

    def __init__(self, root: Path) -> None:
        folder = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "git")
        settings = [("core.excludesfile", f"{folder}/ignore"), ("core.attributesfile", f"{folder}/attributes")]
        settings += [(key, value) for key, value in _global(root) if key.partition(".")[0] in _SECTIONS.split()]
        excludes = Path(os.path.expanduser(dict(settings)["core.excludesfile"]))
        self._ignored = (content_of(excludes) if excludes.is_absolute() else None) or b""
        settings = [(key, value) for key, value in settings if key != "core.excludesfile"]
        settings.append(("core.excludesfile", f"{SUPPORT}/{IGNORE_FILE}"))
        self.text = os.fsencode("".join(_entry(key, value) for key, value in settings))
        named = (os.path.expanduser(value) for key, value in settings if key in _NAME_FILES)
        self.files = [Path(file) for file in named if os.path.isabs(file) and os.path.isfile(file)]
        """The files that the settings name."""

    def ignore_rules(self, mounted: Iterable[str]) -> bytes:
        """The user's rules, and one for each mounted path: `git stash -u` would stop half-way at such a file."""
        names = (os.path.relpath(path, checkout_of(Path(path).parent)) for path in mounted)
        return self._ignored + b"".join(b"\n/" + re.sub(rb"[][*\\\s]", b"?", os.fsencode(name)) for name in names)


def _global(root: Path) -> list[tuple[str, str]]:
    """Only git can tell which `includeIf` applies. Listing settings runs none of them."""
    if not (git := host_program("git", root)):
        return []
    places = {name: os.environ[name] for name in ("XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL") if name in os.environ}
    command, env = [git, "config", "--list", "--show-scope", "--null"], child_environment(places)
    words = []
    with suppress(subprocess.TimeoutExpired):
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, cwd=root, env=env, timeout=20)
        words = os.fsdecode(done.stdout).split("\0")
    entries = (
        entry.partition("\n") for scope, entry in zip(words[::2], words[1::2], strict=False) if scope == "global"
    )
    return [(key, value if has_value else "true") for key, has_value, value in entries]


def _entry(key: str, value: str) -> str:
    section, _, rest = key.partition(".")
    subsection, _, name = rest.rpartition(".")
    return f"[{section}{f' {_quoted(subsection)}' if subsection else ''}]\n{name} = {_quoted(value)}\n"


def _quoted(text: str) -> str:
    return '"' + re.sub(r'["\\]', r"\\\g<0>", text).replace("\n", r"\n") + '"'
