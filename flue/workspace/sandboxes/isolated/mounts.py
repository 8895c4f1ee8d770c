"""The file system that an isolated command sees, on top of the host's, which is mounted read-only."""

import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from flue._util.processes import CERTIFICATES
from flue.project.config import CACHE_FOLDER
from flue.workspace.sandboxes.files import named_in
from flue.workspace.sandboxes.git import main_git_folder
from flue.workspace.sandboxes.isolated.gitconfig import UserConfig, exclusions
from flue.workspace.sandboxes.isolated.survey import Survey
from flue.workspace.sandboxes.policy import inside, is_real_folder, real

_PRIVATE = ("/home", "/root", "/run", "/tmp", "/var/tmp")
# The home folder is hidden whole, because no list of credentials is complete. These parts of it are shown again.
_TOOLCHAINS = """.asdf .bun/bin .cargo/bin .cargo/registry .conda/envs .deno/bin .local/bin .local/lib .local/pipx
.local/share/fnm .local/share/mise .local/share/pipx .local/share/pnpm .local/share/uv/python .local/share/uv/tools
.m2/repository .nvm .pyenv .rbenv .rustup .sdkman .volta go/bin go/pkg"""
_INSTALLATIONS = ("pyvenv.cfg", "conda-meta", "lib/node_modules", "Cellar")


def mounts(survey: Survey, env: Mapping[str, str], config: UserConfig, hand_over: Callable[[bytes], int]) -> list[str]:
    """bubblewrap's arguments. Later mounts cover earlier ones. `hand_over` gives a descriptor for some content."""
    root, home = survey.root, real(Path.home())
    private = [path for path in sorted({home, *map(real, _PRIVATE)}) if path.is_dir() and path != path.parent]
    needed = [*_needed(survey, home, env), *config.files]
    shown = [path for path in _shown_again(needed, private, home) if not inside(path, root)]

    def in_view(paths: Iterable[Path]) -> list[Path]:
        places = {real(path) for path in paths if os.path.exists(path)}
        seen = {place for place in places if _in_any(place, [root, *shown]) or not _in_any(place, private)}
        return _outermost({place for place in seen if not inside(root, place)})

    words: list[str | Path | int] = []
    for folder in private:
        words += ["--tmpfs", folder]
    if home in private:
        words += ["--file", hand_over(config.text), home / ".gitconfig"]
    for path in shown:
        words += ["--ro-bind", path, path]
    for folder in _writable(survey):
        words += ["--bind", folder, folder]
    for path in in_view(survey.read_only):
        if inside(path, root):
            words += ["--ro-bind", path, path]
    if in_view([exclude := survey.checkout / ".git/info/exclude"]) == [exclude] and exclude.is_file():
        words += ["--ro-bind-data", hand_over(exclusions(survey, exclude)), exclude]
    for path in in_view([*survey.hidden, *_sockets()]):
        if path.is_dir():
            ignored = ("--file", hand_over(b"*\n"), path / ".gitignore") if path.name == CACHE_FOLDER else ()
            words += ["--tmpfs", path, *ignored, "--remount-ro", path]
        else:
            words += ["--ro-bind", os.devnull, path]
    return [str(word) for word in words]


def _writable(survey: Survey) -> list[Path]:
    """The workspace, and then each folder above a pinned path, because a mount point cannot be renamed."""
    above = {folder for path in survey.pinned for folder in path.parents if inside(folder, survey.root)}
    return sorted({survey.root, *filter(is_real_folder, above)})


def _shown_again(needed: Iterable[Path], private: list[Path], home: Path) -> list[Path]:
    """What is needed of the private folders, unless it would uncover the whole of one."""
    never_whole = (*private, home / ".local/share", home / ".config")
    shown = set()
    for path in filter(os.path.exists, needed):
        place = real(path)
        if not any(inside(folder, place) for folder in never_whole):
            shown |= {form for form in (path, place) if _in_any(form, private)}
    return _outermost(shown)


def _needed(survey: Survey, home: Path, env: Mapping[str, str]) -> Iterator[Path]:
    """What commands need in order to work, wherever it lies."""
    yield from (home / name for name in _TOOLCHAINS.split())
    yield from (survey.checkout, Path(sys.prefix), Path(sys.base_prefix), real("/etc/resolv.conf"))
    yield from (Path(env[name]) for name in CERTIFICATES.split() if os.path.isabs(env.get(name, "")))
    for folder in map(Path, env.get("PATH", "").split(":")):
        if folder.is_absolute() and not inside(folder, survey.root):  # there it could be a link to anything
            yield folder
            if any(os.path.exists(folder.parent / sign) for sign in _INSTALLATIONS):
                yield folder.parent
    if python := _base_python(env.get("VIRTUAL_ENV")):
        yield python
    if git := main_git_folder(survey.checkout):
        yield git


def _base_python(environment: str | None) -> Path | None:
    """The installation behind a virtual environment. The workspace names it, so it must prove to be one."""
    programs = named_in(Path(environment, "pyvenv.cfg"), "home *= *") if environment else None
    return programs.parent if programs and any(real(programs.parent).glob("lib/python3*/os.py")) else None


def _in_any(path: Path, folders: Iterable[Path]) -> bool:
    return any(inside(path, folder) for folder in folders)


def _outermost(paths: set[Path]) -> list[Path]:
    return sorted(path for path in paths if paths.isdisjoint(path.parents))


def _sockets() -> list[Path]:
    """A socket that can be seen can be connected to, even on a read-only mount and without a network."""
    with suppress(OSError):
        table = os.fsdecode(Path("/proc/net/unix").read_bytes())
        paths = set(re.findall(r"(?m)^(?:\S+ +){7}(/(?!dev/|proc/).+)$", table))
        return [Path(path) for path in paths if os.path.exists(path) and Path(path).is_socket()]
    return []
