"""What git is told inside the sandbox, where the home folder is hidden and some files cannot be removed."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from flue.workspace.sandboxes.files import content_of
from flue.workspace.sandboxes.git import checkout_of, user_config_folder
from flue.workspace.sandboxes.isolated.layout import SUPPORT
from flue.workspace.sandboxes.programs import git_on_host

# An allowlist, because tokens are kept in http, url, credential and any section that some tool has made up.
_SECTIONS = """add alias am apply author blame branch checkout clean commit committer core diff fetch filter gpg grep
i18n init log merge pull push rebase rerere safe stash status submodule tag user"""
_KEYS_THAT_NAME_FILES = ("core.attributesfile", "commit.template")
_SPECIAL_IN_A_RULE = re.compile(rb"[][*\\\s]")
IGNORE_FILE = "ignore"


class UserConfig:
    """The user's own git settings as they hold in `root`, with includes resolved and without credentials."""

    def __init__(self, root: Path) -> None:
        folder = user_config_folder()
        settings = [("core.excludesfile", f"{folder}/ignore"), ("core.attributesfile", f"{folder}/attributes")]
        sections = _SECTIONS.split()
        settings += [(key, value) for key, value in _global_settings(root) if key.partition(".")[0] in sections]
        excludes = Path(os.path.expanduser(dict(settings)["core.excludesfile"]))
        self._ignored = (content_of(excludes) if excludes.is_absolute() else None) or b""
        settings = [(key, value) for key, value in settings if key != "core.excludesfile"]
        settings.append(("core.excludesfile", f"{SUPPORT}/{IGNORE_FILE}"))
        self.text = os.fsencode("".join(_entry(key, value) for key, value in settings))
        named = (os.path.expanduser(value) for key, value in settings if key in _KEYS_THAT_NAME_FILES)
        self.files = [Path(file) for file in named if os.path.isabs(file) and os.path.isfile(file)]
        """The files that the settings name."""

    def ignore_rules(self, mounted: Iterable[str]) -> bytes:
        """The user's rules, and one for each mounted path: `git stash -u` would stop half-way at such a file."""
        names = (os.path.relpath(path, checkout_of(Path(path).parent)) for path in mounted)
        patterns = (b"/" + _SPECIAL_IN_A_RULE.sub(b"?", os.fsencode(name)) for name in names)
        return b"\n".join([self._ignored, *patterns])


def _global_settings(root: Path) -> list[tuple[str, str]]:
    """Git is asked, because only it can tell which `includeIf` applies in `root`."""
    words = os.fsdecode(git_on_host(["config", "--list", "--show-scope", "--null"], root)).split("\0")
    settings = []
    for scope, entry in zip(words[::2], words[1::2], strict=False):
        key, has_value, value = entry.partition("\n")
        if scope == "global":
            settings.append((key, value if has_value else "true"))
    return settings


def _entry(key: str, value: str) -> str:
    section, _, rest = key.partition(".")
    subsection, _, name = rest.rpartition(".")
    return f"[{section}{f' {_quoted(subsection)}' if subsection else ''}]\n{name} = {_quoted(value)}\n"


def _quoted(text: str) -> str:
    return '"' + re.sub(r'["\\]', r"\\\g<0>", text).replace("\n", r"\n") + '"'
