"""What the workspace tools may read and write."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path, PurePosixPath

from flue.authoring.tools import ToolError
from flue.project.config import CACHE_FOLDER, CONFIG_FILE

PROTECTED_NAMES = (".git", CONFIG_FILE, ".mcp.json")

_TEMPLATES = (".example", ".sample", ".template", ".dist")
_CREDENTIALS = """.aws .azure .cargo/credentials.toml .claude/.credentials.json .codex/auth.json .config/gcloud
.config/gh .config/git/credentials .docker .git-credentials .gnupg .kube .netrc .npmrc .pgpass .pypirc .ssh"""
_CONFLICT = r"(?ms)^<{7}[^\n]*\n(?P<ours>.*?)(?:^[|=]{7}.*?)?(?:^>{7}[^\n]*|\Z)"
_FLUE_SECTION = r"(?ms)^[ \t]*\[tool\.flue[].].*?(?=^[ \t]*\[|\Z)"


def is_env_name(name: str) -> bool:
    name = name.lower()
    return name in (".env", ".envrc") or (name.startswith(".env.") and not name.endswith(_TEMPLATES))


def inside(path: str | Path, folder: str | Path) -> bool:
    return f"{path}/".startswith(os.path.join(folder, ""))


def real(path: str | Path) -> Path:
    return Path(os.path.realpath(path))


def is_real_folder(path: Path) -> bool:
    """A folder with no link on the way to it."""
    return os.path.isdir(path) and real(path) == path


def check_names(given: str, within: PurePosixPath, *, writing: bool) -> None:
    """The rules that need only the path within the workspace. Case is ignored, as some file systems ignore it."""
    parts = [part.lower() for part in within.parts]
    if CACHE_FOLDER in parts or is_env_name(within.name):
        raise _secret(given)
    if writing and any(part in PROTECTED_NAMES or part.startswith("flue.config.") for part in parts):
        raise _obeyed(given)


def outside(given: str, root: str | Path) -> ToolError:
    return ToolError(f"{given} is outside the workspace, {root}. Use a path inside it.")


class PathPolicy:
    """The rules for a workspace on this machine, which hold through links."""

    def __init__(self, root: Path, protected: Iterable[Path] = (), hidden: Iterable[Path] = ()) -> None:
        self.root = real(root)
        credentials = (Path.home() / name for name in _CREDENTIALS.split())
        linked = (path for path in self.root.glob(".env*") if is_env_name(path.name) and _links_to_file(path))
        secrets = (*hidden, *credentials, *linked, self.root / CACHE_FOLDER, self.root / ".env")
        self.hidden = self._spellings(path for path in secrets if not (path.name == ".env" and os.path.isdir(path)))
        self.protected = self._spellings((*protected, *(self.root / name for name in PROTECTED_NAMES)))
        self._hidden, self._protected = _prefixes(self.hidden), _prefixes(self.protected)

    def locate(self, path: str, *, writing: bool = False) -> Path:
        """The real place of `path`. Raises ToolError if that is off limits."""
        if "\0" in path:
            raise ToolError("A path cannot hold a NUL character.")
        spelled = self.root / (os.path.expanduser(path) if path.startswith("~/") else path)
        if not inside(place := real(spelled), self.root):
            raise outside(path, self.root)
        if any(map(os.path.islink, (place, *place.parents))):  # realpath stops resolving at a loop
            raise ToolError(f"{path} leads through a loop of links.")
        for form in {place, Path(os.path.normpath(spelled))}:
            if inside(form, self.root) and not (is_env_name(form.name) and form.is_dir()):
                check_names(path, PurePosixPath(form.relative_to(self.root)), writing=writing)
        if f"{place}/".lower().startswith(self._hidden):
            raise _secret(path)
        if writing and f"{place}/".lower().startswith(self._protected):
            raise _obeyed(path)
        return place

    def hides(self, within: str) -> bool:
        """For a file that a search found, without following links."""
        path = f"{self.root}/{within}/".lower()
        return path.startswith(self._hidden) or f"/{CACHE_FOLDER}/" in path or is_env_name(within.rpartition("/")[2])

    def name_of(self, place: str) -> str:
        return os.path.relpath(place, self.root) if inside(place, self.root) else place

    def _spellings(self, paths: Iterable[Path]) -> list[Path]:
        """Each path and its link's target, but none that holds the workspace itself."""
        forms = (form for path in paths for form in (real(path.parent) / path.name, real(path)))
        return [form for form in dict.fromkeys(forms) if not inside(self.root, form)]


def flue_settings(pyproject: bytes | None) -> object:
    """The `[tool.flue]` table, which is as off limits as the config file.

    A file that is broken elsewhere, as by a merge conflict, stops a run, but it still has the table that its repair
    must keep. If the table itself is broken, this is its text.
    """
    import tomllib

    text = (pyproject or b"").decode("utf-8-sig", "replace")
    ours = re.sub(_CONFLICT, r"\g<ours>", text)
    sections = "".join(re.findall(_FLUE_SECTION, ours))
    for candidate in (text, ours, sections):
        with suppress(ValueError, RecursionError):
            tools = tomllib.loads(candidate).get("tool")
            return tools.get("flue") if isinstance(tools, dict) else None
    return sections


def _links_to_file(path: Path) -> bool:
    return os.path.islink(path) and os.path.isfile(path) and not real(path).name.endswith(_TEMPLATES)


def _prefixes(paths: list[Path]) -> tuple[str, ...]:
    return tuple(f"{path}/".lower() for path in paths)


def _secret(given: str) -> ToolError:
    return ToolError(f"{given} is off limits: it may hold secrets or stored conversations. Go on without it.")


def _obeyed(given: str) -> ToolError:
    return ToolError(f"{given} is protected: a later run obeys it on the host. Tell the user what to change in it.")
