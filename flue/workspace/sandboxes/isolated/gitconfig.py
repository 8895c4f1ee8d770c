"""What git is told inside the sandbox, where the home folder is hidden and some files cannot be removed."""

import os
import re
import subprocess
from contextlib import suppress
from pathlib import Path

from flue._util.processes import child_environment
from flue.workspace.sandboxes.files import content_of
from flue.workspace.sandboxes.isolated.survey import Survey
from flue.workspace.sandboxes.policy import inside
from flue.workspace.sandboxes.programs import host_program

# An allowlist, because tokens are kept in http, url, credential and any section that some tool has made up.
_SECTIONS = """add alias am apply author blame branch checkout clean commit committer core diff fetch filter gpg grep
i18n init log merge pull push rebase rerere safe stash status submodule tag user"""
_NAME_FILES = ("core.excludesfile", "core.attributesfile", "commit.template")


class UserConfig:
    """The user's own settings as they hold in `root`, with includes resolved and without credentials."""

    def __init__(self, root: Path) -> None:
        folder = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "git")
        settings = [("core.excludesfile", f"{folder}/ignore"), ("core.attributesfile", f"{folder}/attributes")]
        settings += [(key, value) for key, value in _global(root) if key.partition(".")[0] in _SECTIONS.split()]
        self.text = os.fsencode("".join(_entry(key, value) for key, value in settings))
        named = (os.path.expanduser(value) for key, value in settings if key in _NAME_FILES)
        self.files = [Path(file) for file in named if os.path.isabs(file) and os.path.isfile(file)]


def exclusions(survey: Survey, own: Path) -> bytes:
    """The rules in `own`, and one for each file that is mounted: `git stash -u` would stop half-way at it."""
    mounted = (path for path in (*survey.hidden, *survey.read_only) if inside(path, survey.root))
    names = (str(path.relative_to(survey.checkout)) for path in mounted if os.path.exists(path))
    return (content_of(own) or b"") + b"".join(b"\n/" + re.sub(rb"[][*\\\s]", b"?", os.fsencode(n)) for n in names)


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
