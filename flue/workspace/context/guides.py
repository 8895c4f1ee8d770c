"""Guides: the files, such as AGENTS.md, in which a folder tells agents how to work there."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from msgspec import Struct

from flue._util.redaction import mask
from flue.workspace.context.documents import READ_ERRORS, read_document, skip_warning
from flue.workspace.sandboxes.files import inside
from flue.workspace.sandboxes.policy import PathPolicy

GUIDE_NAMES = ("AGENTS.md", "CLAUDE.md", ".claude/CLAUDE.md", "CLAUDE.local.md", ".cursorrules")

_IMPORT_DEPTH = 4
_CODE = r"(?s)```.*?```|`[^`\n]*`"
_IMPORT = r"(?<!\S)@([\w~./-]*\w)"
_DEPENDENCY_FOLDERS = {"node_modules", "site-packages", ".git"}
_ATTACHED_BYTES = 20_000


class Guide(Struct, frozen=True):
    path: str
    """As the model and the user see it."""
    text: str

    def as_instruction(self) -> str:
        return f"# {self.path}\n\n{self.text}"


class GuideReader:
    """Reads guides, and the files that they import with `@path`. The same text is given only once."""

    def __init__(self, workspace: Path, known: Iterable[Guide] = ()) -> None:
        self.warnings: list[str] = []
        self._workspace = workspace
        self._texts = {guide.text for guide in known}
        self._imported: set[Path] = set()

    def read(self, files: Iterable[Path], locate: Callable[[str], Path], depth: int = 0) -> Iterator[Guide]:
        """Those of `files` that exist. `locate` follows links, and refuses a file that must not be read."""
        for file in filter(os.path.lexists, files):
            name = display_path(file, self._workspace)
            try:
                text = read_document(locate(str(file))).body
            except READ_ERRORS as error:
                self.warnings.append(skip_warning(name, error))
                continue
            if text not in self._texts:
                self._texts.add(text)
                yield Guide(name, text)
            if depth < _IMPORT_DEPTH and (depth or file.name.startswith("CLAUDE")):
                yield from self.read(self._imports(file, text), locate, depth + 1)

    def _imports(self, file: Path, text: str) -> Iterator[Path]:
        for name in dict.fromkeys(re.findall(_IMPORT, re.sub(_CODE, "", text))):
            imported = Path(os.path.normpath(file.parent / os.path.expanduser(name)))
            if imported not in self._imported and os.path.isfile(imported):
                self._imported.add(imported)
                yield imported


class FolderGuides:
    """The guides of the workspace's subfolders. An agent gets each with the first tool result from that folder."""

    def __init__(self, policy: PathPolicy | None, known: Iterable[Guide]) -> None:
        self._policy = policy
        self._reader = GuideReader(policy.root if policy else Path(), known)
        self._untold: dict[str, str] = {}
        """For each folder that was looked at, the text that the agent has yet to get."""

    def size(self, path: str) -> int:
        """The number of bytes that `take` would give."""
        return sum(len(self._untold[folder].encode()) for folder in self._folders(path))

    def take(self, path: str) -> str:
        """The text to add to a tool result for the absolute `path`. Usually it is empty."""
        folders = self._folders(path)
        text = "".join(self._untold[folder] for folder in folders)
        self._untold |= dict.fromkeys(folders, "")
        return text

    def _folders(self, path: str) -> list[str]:
        """The folders on the way from the workspace down to `path`, each entered in `_untold`."""
        policy = self._policy
        if not policy or "\0" in path or not inside(path, policy.root):
            return []
        folders = []
        folder = str(policy.root)
        room = _ATTACHED_BYTES
        for name in filter(None, path.removeprefix(folder).split("/")):
            folder = os.path.join(folder, name)
            if name in _DEPENDENCY_FOLDERS:  # a dependency's guide is for those who work on that dependency
                break
            if folder not in self._untold:
                if not os.path.isdir(folder):
                    break
                self._untold[folder] = self._read(Path(folder), policy, room)
            room -= len(self._untold[folder].encode())
            folders.append(folder)
        return folders

    def _read(self, folder: Path, policy: PathPolicy, room: int) -> str:
        text = ""
        for guide in self._reader.read((folder / name for name in GUIDE_NAMES), policy.locate):
            whole = f"\n\n<guide path={guide.path!r}>\nFollow this in its folder.\n\n{mask(guide.text)}\n</guide>"
            if len((text + whole).encode()) <= room:
                text += whole
            else:
                text += f"\n\n[Read {guide.path} and follow it in its folder.]"
        text += "".join(f"\n\n[{warning}]" for warning in self._reader.warnings)
        self._reader.warnings.clear()
        return text


def display_path(path: Path, workspace: Path) -> str:
    """A short name for `path` that the `read` tool accepts."""
    home = Path.home()
    if not inside(path, workspace) and any(inside(path, home / name) for name in (".agents", ".claude")):
        return f"~/{path.relative_to(home)}"
    return os.path.relpath(path, workspace)
