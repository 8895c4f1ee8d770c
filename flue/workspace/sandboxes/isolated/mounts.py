"""The file system that an isolated command sees. Later mounts cover earlier ones."""

import os
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from flue.workspace.sandboxes.fence import inside, real
from flue.workspace.sandboxes.files import read_whole
from flue.workspace.sandboxes.isolated.guard import Guard

_PRIVATE = ("/home", "/root", "/run", "/tmp", "/var/tmp")
# The home folder is hidden whole, because no list of credentials is complete. These parts of it are shown again.
_TOOLCHAINS = """.asdf .bun/bin .cargo/bin .cargo/registry .config/git/config .config/git/ignore .conda/envs .deno/bin
.gitconfig .local/bin .local/lib .local/pipx .local/share/fnm .local/share/mise .local/share/pipx .local/share/pnpm
.local/share/uv/python .local/share/uv/tools .m2/repository .nvm .pyenv .rbenv .rustup .sdkman .volta go/bin go/pkg"""
_INSTALLATIONS = ("pyvenv.cfg", "conda-meta", "lib/node_modules", "Cellar")
_CERTIFICATES = ("CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE", "SSL_CERT_DIR", "SSL_CERT_FILE")


def project_environment(root: Path, env: Mapping[str, str]) -> dict[str, str]:
    """Activates the workspace's own virtual environment, if it has one."""
    for folder in (root / ".venv", root / "venv"):
        if (folder / "pyvenv.cfg").is_file():
            return {"VIRTUAL_ENV": str(folder), "PATH": f"{folder / 'bin'}:{env.get('PATH', os.defpath)}"}
    return {}


def mounts(guard: Guard, env: Mapping[str, str]) -> list[str]:
    root, home = guard.root, real(Path.home())
    private = [path for path in sorted({home, *map(real, _PRIVATE)}) if path.is_dir() and path != path.parent]

    def is_private(path: Path) -> bool:
        return any(inside(path, folder) for folder in private)

    wanted = {form for path in _needed(guard, home, env) if os.path.exists(path) for form in (path, real(path))}
    too_wide = (*private, home / ".local/share", home / ".config")
    wanted = {path for path in wanted if is_private(path) and not any(inside(wide, real(path)) for wide in too_wide)}
    shown = [path for path in sorted(wanted) if wanted.isdisjoint(path.parents) and not inside(path, root)]

    def visible(paths: list[Path]) -> list[Path]:
        places = {real(path) for path in paths if os.path.exists(path)}
        seen = {p for p in places if not is_private(p) or any(inside(p, folder) for folder in (root, *shown))}
        return [place for place in sorted(seen) if not inside(root, place) and seen.isdisjoint(place.parents)]

    # A mount point cannot be renamed, which would carry a protected file out from under its name.
    pins = {folder for path in guard.pinned for folder in path.parents if inside(folder, root) and folder != root}
    pins = {folder for folder in pins if folder.is_dir() and real(folder) == folder}
    steps: list[tuple[object, ...]] = [("--tmpfs", folder) for folder in private]
    steps += [("--ro-bind", path, path) for path in shown]
    steps += [("--bind", folder, folder) for folder in (root, *sorted(pins))]
    steps += [("--ro-bind", path, path) for path in visible(guard.read_only) if inside(path, root)]
    for path in visible([*guard.hidden, *_sockets()]):
        steps.append(("--tmpfs", path, "--remount-ro", path) if path.is_dir() else ("--ro-bind", os.devnull, path))
    return [str(word) for step in steps for word in step]


def _needed(guard: Guard, home: Path, env: Mapping[str, str]) -> Iterator[Path]:
    """What commands need in order to work, wherever it lies."""
    yield from (home / name for name in _TOOLCHAINS.split())
    yield from (guard.repository, Path(sys.prefix), Path(sys.base_prefix), real("/etc/resolv.conf"))
    yield from (Path(env[name]) for name in _CERTIFICATES if os.path.isabs(env.get(name, "")))
    for folder in map(Path, filter(os.path.isabs, env.get("PATH", "").split(":"))):
        if not inside(folder, guard.root):  # there it could be a link to anything
            yield folder
            if any(os.path.exists(folder.parent / sign) for sign in _INSTALLATIONS):
                yield folder.parent
    # The workspace names the next two, so each must prove to be what it is said to be.
    if base := _named(Path(env.get("VIRTUAL_ENV", "/"), "pyvenv.cfg"), r"home *= *"):
        yield from (base.parent for _ in real(base.parent).glob("lib/python3*/os.py"))
    link = guard.repository / ".git"
    if (git := _named(link, "gitdir: ")) and git.parent.name == "worktrees" and _named(git / "gitdir", "") == link:
        yield real(git).parent.parent


def _named(file: Path, label: str) -> Path | None:
    with suppress(OSError):
        if found := re.search(f"(?m)^{label}([^\0\n]+)$", os.fsdecode(read_whole(file))):
            return Path(os.path.normpath(file.parent / found[1].strip()))
    return None


def _sockets() -> list[Path]:
    """A socket that can be seen can be connected to, even on a read-only mount and without a network."""
    with suppress(OSError):
        table = os.fsdecode(Path("/proc/net/unix").read_bytes())
        paths = set(re.findall(r"(?m)^(?:\S+ +){7}(/(?!dev/|proc/).+)$", table))
        return [Path(path) for path in paths if os.path.exists(path) and Path(path).is_socket()]
    return []
