"""Which paths the file tools and the isolated shell may read and write. Every such rule is in the table below."""

import functools
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath

from flue.authoring.tools import ToolError
from flue.project.config import CACHE_FOLDER, CONFIG_FILE
from flue.project.settings_files import MCP_FILE
from flue.project.trust import state_folder
from flue.workspace.sandboxes import git
from flue.workspace.sandboxes.files import inside, inside_any, real, signature

# Names are globs. They hold at any depth and in any letter case, since some file systems ignore case.

SECRET_NAMES = """.env .env.* .env-* .env_* *.env .envrc .dev.vars .dev.vars.* .npmrc .pypirc .netrc _netrc .pgpass
.git-credentials .secrets .secrets.* secrets.toml secrets.json secrets.yaml secrets.yml credentials.json
credentials.toml client_secret*.json service-account*.json local.settings.json terraform.tfvars *.auto.tfvars
*.tfstate *.tfstate.backup id_rsa id_ecdsa id_ed25519""".split()  # noqa: SIM905
"""Files that are hidden, unless they are committed and unchanged."""

TEMPLATE_NAMES = [
    pattern for word in ("example", "sample", "template", "dist") for pattern in (f"*[._-]{word}", f"*{word}.env")
]
"""The exceptions to `SECRET_NAMES`."""

HIDDEN_FOLDERS = (CACHE_FOLDER,)
"""Folders that are hidden with all that they hold."""

HOME_CREDENTIALS = """.aws .azure .cargo/credentials .cargo/credentials.toml .claude/.credentials.json .codex/auth.json
.config/gcloud .config/gh .config/git/credentials .docker .git-credentials .gnupg .kube .netrc .npmrc .pgpass .pypirc
.ssh""".split()  # noqa: SIM905
"""Paths in the home folder that are hidden even if the workspace holds them."""

PROTECTED_NAMES = (".git", "flue.config.*", CONFIG_FILE, MCP_FILE)
"""What the file tools may read but not write. The isolated shell may change all but git's hooks and config."""

DEPENDENCY_FOLDERS = frozenset({"node_modules", "site-packages", "__pycache__"})
"""Folders of published or generated files. They are not searched for secrets, settings or repositories."""

_SECRET_STARTS = tuple(pattern.removesuffix("*") for pattern in SECRET_NAMES if pattern.endswith("*"))
_SECRET_ENDS = tuple(pattern.rpartition("*")[2] for pattern in SECRET_NAMES if not pattern.endswith("*"))


def is_secret_name(name: str) -> bool:
    """This runs on every file in a workspace, so a quick check of the name's start and end comes first."""
    name = name.lower()
    if not (name.startswith(_SECRET_STARTS) or name.endswith(_SECRET_ENDS)):
        return False
    return _matches(name, SECRET_NAMES) and not _matches(name, TEMPLATE_NAMES)


def _matches(name: str, patterns: Iterable[str]) -> bool:
    return any(
        fnmatchcase(name.lower(), pattern) if "*" in pattern else name.lower() == pattern for pattern in patterns
    )


def _has_protected_name(path: PurePosixPath | Path) -> bool:
    return any(_matches(name, PROTECTED_NAMES) for name in path.parts)


def is_hidden_name(path: str) -> bool:
    """The rules that need only a path within the workspace, for a sandbox whose files flue cannot examine."""
    return _in_hidden_folder(path) or is_secret_name(path.rpartition("/")[2])


def check_names(given: str, within: PurePosixPath, *, writing: bool) -> None:
    """Raises ToolError if the names alone put a path off limits. `given` is the path as the model wrote it."""
    if is_hidden_name(str(within)):
        raise _hidden_error(given)
    if writing and _has_protected_name(within):
        raise protected_error(given)


def outside_error(given: str, root: str | Path) -> ToolError:
    return ToolError(f"{given} is outside the workspace, {root}. Use a path inside it.")


class PathPolicy:
    """The rules for a workspace on this machine. They hold through links."""

    def __init__(
        self, root: Path, protected: Iterable[Path] = (), hidden: Iterable[Path] = (), more_folders: Iterable[Path] = ()
    ) -> None:
        """A `hidden` path that ends in `*` hides every path that starts with the text before the `*`."""
        self.root = real(root)
        self.writable = list(dict.fromkeys([self.root, *map(real, more_folders)]))
        self.readable: list[Path] = []
        self.tmp: Path | None = None
        """The folder on the host that the shell sees as /tmp, if it has one of its own."""
        self.committed_secrets: dict[Path, object] = {}
        """The signature of each file that has a secret's name, but is committed or was changed only by this run."""
        given = list(hidden)
        self._hidden_prefixes = [str(path).removesuffix("*") for path in given if path.name.endswith("*")]
        self._hidden_files = [path for path in given if not path.name.endswith("*")]
        credentials = [Path.home() / name for name in HOME_CREDENTIALS]
        folders = [self.root / name for name in HIDDEN_FOLDERS]
        self.hidden = self._spellings(
            [*self._hidden_files, *credentials, *self._link_targets(), *folders, state_folder()]
        )
        """What is hidden by its path, besides what is hidden by its name."""
        self.obeyed = list(protected)
        """The files that a later run may obey, besides those that are known by name."""
        self._hidden_starts = (*_as_prefixes(self.hidden), *map(str.lower, self._hidden_prefixes))
        by_name = self._spellings(self.root / name for name in PROTECTED_NAMES)  # Each may be a link.
        self._protected_starts = _as_prefixes([*self._spellings([*self.obeyed, *git.user_config_files()]), *by_name])

    def allow_reading(self, paths: Iterable[Path]) -> None:
        """Let the tools and the shell read these files and folders, which lie outside the workspace."""
        self.readable += map(real, paths)

    def locate(self, path: str, *, writing: bool = False) -> Path:
        """The place of `path` on the host, with its links resolved. Raises ToolError if it is off limits."""
        if "\0" in path:
            raise ToolError("A path cannot hold a NUL character.")
        spelled = self._on_host(os.path.expanduser(path) if path.startswith("~/") else path)
        place = real(spelled)
        if not (self._folder_of(place) or (not writing and inside_any(place, self.readable))):
            raise outside_error(path, self.root)
        if any(map(os.path.islink, (place, *place.parents))):  # realpath stops resolving at a loop.
            raise ToolError(f"{path} leads through a loop of links.")
        forms = {place, Path(os.path.normpath(spelled))}
        if any(self.hides(str(form)) for form in forms):
            raise _hidden_error(path)
        if writing and any(map(self._protects, forms)):
            raise protected_error(path)
        return place

    def hides(self, path: str) -> bool:
        """Whether a path on the host is hidden. It may be relative to the workspace, and no link is followed."""
        path = os.path.join(self.root, path)
        if f"{path}/".lower().startswith(self._hidden_starts):
            return True
        if _in_hidden_folder(path.removeprefix(str(self.root))):
            return True
        return is_secret_name(path.rpartition("/")[2]) and self.is_secret(Path(path), git.Index())

    def is_secret(self, file: Path, index: git.Index) -> bool:
        """Whether a file that has a secret's name must be hidden."""
        target = real(file)
        if os.path.isdir(target) or _matches(target.name, TEMPLATE_NAMES):  # A .env folder is a virtual environment.
            return False
        if self.tmp and inside(file, self.tmp):  # The shell wrote it, and the shell sees no secrets.
            return False
        now = signature(target)
        if self.committed_secrets.get(target, ()) != now and index.has_unchanged(target):
            self.committed_secrets[target] = now
        return self.committed_secrets.get(target, ()) != now

    def name_of(self, place: str) -> str:
        """What the model calls a path on the host: relative to the workspace, or else as the shell sees it."""
        if self.tmp and inside(place, self.tmp):
            return "/tmp" + place.removeprefix(str(self.tmp))
        return os.path.relpath(place, self.root) if inside(place, self.root) else place

    def hidden_by_prefix(self) -> Iterator[Path]:
        """The files that exist now, of those that are hidden by the start of their path."""
        for prefix in self._hidden_prefixes:
            folder, start = os.path.split(prefix)
            with suppress(OSError):
                yield from (Path(folder, name) for name in os.listdir(folder) if name.startswith(start))

    def credential_files(self) -> Iterator[Path]:
        """The files among `hidden` whose values are to be masked."""
        home = (Path.home() / name for name in HOME_CREDENTIALS)
        for path in home:
            with suppress(OSError):
                yield from sorted(path.iterdir()) if os.path.isdir(path) else [path]
        yield from (path for path in self._hidden_files if not self.is_store(path))

    def is_store(self, path: Path) -> bool:
        """Whether this is a file of the store. Those must not be opened, as closing one drops SQLite's locks."""
        return str(real(path)).startswith(tuple(prefix.removesuffix("-") for prefix in self._hidden_prefixes))

    def _on_host(self, path: str) -> Path:
        normal = os.path.normpath(path)
        if self.tmp and inside(normal, "/tmp"):
            shared_with_host = [*self.writable, *self.readable, self.tmp, git.checkout_of(self.root)]
            if not inside_any(normal, shared_with_host):
                return self.tmp / os.path.relpath(normal, "/tmp")
        return self.root / path

    def _folder_of(self, path: Path) -> Path | None:
        """The writable folder that holds `path`."""
        return next((folder for folder in (self.tmp, *self.writable) if folder and inside(path, folder)), None)

    def _protects(self, path: Path) -> bool:
        folder = self._folder_of(path)
        if folder is None or folder == self.tmp:
            return False
        return f"{path}/".lower().startswith(self._protected_starts) or _has_protected_name(path.relative_to(folder))

    def _link_targets(self) -> Iterator[Path]:
        """The files that secret names at the top of the workspace link to."""
        with suppress(OSError), os.scandir(self.root) as entries:
            for entry in entries:
                if entry.is_symlink() and is_secret_name(entry.name) and self.is_secret(Path(entry), git.Index()):
                    yield real(entry.path)

    def _spellings(self, paths: Iterable[Path]) -> list[Path]:
        """Each path, and its target if it is a link. A folder that holds the workspace is left out."""
        real_folder = functools.cache(real)  # most of them lie in the same few folders
        forms = []
        for path in paths:
            named = real_folder(path.parent) / path.name
            forms += [named, real(named)] if os.path.islink(named) or path.name == ".." else [named]
        return [form for form in dict.fromkeys(forms) if not inside(self.root, form)]


def _in_hidden_folder(path: str) -> bool:
    return any(f"/{name}/" in f"/{path.lower()}/" for name in HIDDEN_FOLDERS)


def _as_prefixes(paths: Iterable[Path]) -> tuple[str, ...]:
    return tuple(f"{path}/".lower() for path in paths)


def _hidden_error(given: str) -> ToolError:
    return ToolError(f"{given} is off limits: it may hold secrets or stored conversations. Go on without it.")


def protected_error(given: str) -> ToolError:
    return ToolError(
        f"{given} is protected, because it can make programs run on the host. Tell the user what to change in it."
    )
