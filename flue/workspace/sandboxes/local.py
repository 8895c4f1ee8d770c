"""`local()`: a folder on this machine, with the shell on the host."""

import asyncio
import copy
import functools
import itertools
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from typing import BinaryIO, Self, TypeVar

from flue._util.concurrency import in_thread, uninterrupted
from flue._util.redaction import register_file, register_variables
from flue.authoring.tools import ToolError
from flue.interfaces.sandbox import Executed
from flue.project.settings_files import PYPROJECT, flue_settings
from flue.workspace.sandboxes import git
from flue.workspace.sandboxes.changes import Changes
from flue.workspace.sandboxes.files import (
    inside,
    inside_any,
    list_folder,
    open_regular,
    outermost,
    real,
    signature,
    update_file,
)
from flue.workspace.sandboxes.globs import Glob
from flue.workspace.sandboxes.interface import Match, ToolSandbox
from flue.workspace.sandboxes.policy import PathPolicy, protected_error
from flue.workspace.sandboxes.programs import GIT_SECONDS, Output, OutputSink, host_program, stream
from flue.workspace.sandboxes.search import Search
from flue.workspace.sandboxes.survey import Survey
from flue.workspace.sandboxes.toolchains import shell_environment

T = TypeVar("T")
StrPath = str | os.PathLike[str]


class Local(ToolSandbox):
    """An agent function makes one on every render, so the constructor is cheap. A run uses a copy, from `for_run`."""

    user_context = False
    """Whether the user's own guides and skills, in the home folder, are part of the context."""

    def __init__(
        self,
        cwd: StrPath | None,
        env: Mapping[str, str] | None,
        ripgrep: StrPath | None,
        pass_env: Iterable[str],
        add_dirs: Iterable[StrPath],
    ) -> None:
        self.root = real(os.path.expanduser(cwd or "."))
        self.cwd = str(self.root)
        self.has_explicit_cwd = cwd is not None
        self.env = dict(env or {})
        self.ripgrep = os.path.abspath(ripgrep) if ripgrep else None
        self.pass_env = [pass_env] if isinstance(pass_env, str) else list(pass_env)
        folders = [add_dirs] if isinstance(add_dirs, str | os.PathLike) else add_dirs
        self.add_dirs = [real(os.path.expanduser(folder)) for folder in folders]
        for name, value in self.env.items():
            if not isinstance(value, str):
                raise TypeError(f"env[{name!r}] must be text, not {type(value).__name__}")
        self.parent_folders: list[Path] = []
        """For a subagent, the wider workspace of its parents, whose secrets it must not see either."""
        self.notify: Callable[[str], object] = lambda line: None
        self._reset()

    def _reset(self) -> None:
        """Make the state that belongs to one run."""
        self._resources = AsyncExitStack()
        self._preparing = asyncio.Lock()
        self._prepared = False
        self._secret_files: set[Path] = set()
        """The files with a secret's name that have been found so far."""
        self._masked: dict[Path, object] = {}
        """The signature of each hidden file when its values were last registered for masking."""

    def for_run(self, protected: Iterable[Path], hidden: Iterable[Path]) -> Self:
        """A copy for one run. Its tools cannot write the `protected` files, nor read the `hidden` ones."""
        sandbox = copy.copy(self)
        sandbox._reset()
        sandbox.policy = PathPolicy(self.root, protected, hidden, self.folders)
        sandbox._changes = Changes(sandbox.policy, sandbox._git)
        return sandbox

    @property
    def folders(self) -> list[Path]:
        """Where the tools may write."""
        return [self.root, *self.add_dirs]

    @functools.cached_property
    def policy(self) -> PathPolicy:
        return PathPolicy(self.root, more_folders=self.folders)

    @functools.cached_property
    def _changes(self) -> Changes:
        return Changes(self.policy, self._git)

    @functools.cached_property
    def _bash(self) -> str:
        return host_program("bash", self.root) or "/bin/sh"

    async def start(self) -> None:
        for folder in self.folders:
            if not os.path.isdir(folder):
                raise NotADirectoryError(f"{folder} is not a folder. Make it, or name another")
        register_variables(self.env)
        self._mask_values(self.policy.credential_files())
        self._mask_new_secrets()

    async def stop(self) -> None:
        await self._resources.aclose()

    async def exec(self, command: str, timeout: float = 120) -> Executed:
        async with self._preparing:
            if not self._prepared:
                await self._before_first_command()
                await self._changes.before_first_command(outermost(self.policy.writable))
                self._prepared = True
        self._mask_new_secrets()
        committed_before = dict(self.policy.committed_secrets)
        output = Output()
        shell = [self._bash, "-c", "--", command]
        code = await self._run(shell, self._environment(), timeout, output.take, cwd=self.root)
        # The user may have saved a secret while the command ran, even in a committed file, which stays readable.
        self._mask_new_secrets()
        edited = (file for file, before in committed_before.items() if signature(file) != before)
        index = git.Index()
        self._mask_values(file for file in edited if not index.has_unchanged(file))
        return Executed(output.text(), code)

    async def _before_first_command(self) -> None:
        survey = await in_thread(lambda: Survey(outermost(self.policy.writable)))
        self._mask_secrets(survey.secrets)

    async def _run(
        self, command: Sequence[str], env: Mapping[str, str], timeout: float, take: OutputSink, *, cwd: Path
    ) -> int:
        """Run a program where the shell runs."""
        return await stream(command, env, timeout, take, cwd=cwd, background=self._resources)

    def _environment(self) -> dict[str, str]:
        return shell_environment(self.pass_env) | self.env

    async def _git(self, arguments: list[str], folder: Path) -> bytes | None:
        """The output of a git command, or None if it fails. It runs where the shell does, since it may run filters."""
        program = host_program("git", self.root)
        if not program or not os.path.exists(git.checkout_of(folder) / ".git"):
            return None
        pieces: list[bytes] = []

        def take(data: bytes) -> bool:
            pieces.append(data)
            return False

        command = ["/bin/sh", "-c", 'exec "$@" 2>/dev/null', "sh", program, "-c", "core.fsmonitor=false", *arguments]
        with suppress(OSError):
            if await self._run(command, self._environment(), GIT_SECONDS, take, cwd=folder) == 0:
                return b"".join(pieces)
        return None

    def _mask_new_secrets(self) -> None:
        """Look at the secret files that are known, and for new ones at the top of the workspace."""
        self._mask_secrets(Survey(self.policy.writable, deep=False).secrets)

    def _mask_secrets(self, found: Iterable[Path]) -> None:
        self._secret_files.update(found)
        index = git.Index()
        changed = (file for file in self._secret_files if self._masked.get(file) != signature(file))
        self._mask_values(file for file in changed if self.policy.is_secret(file, index))

    def _mask_values(self, files: Iterable[Path]) -> None:
        for file in files:
            self._masked[file] = signature(file)
            if os.path.isfile(file) and not self.policy.is_store(file):
                register_file(file)

    async def read_file(self, path: str) -> bytes:
        return await self.scan(path, lambda file: file.read())

    async def write_file(self, path: str, data: bytes) -> None:
        await self.update(path, lambda old: data)

    async def scan(self, path: str, reader: Callable[[BinaryIO], T]) -> T:
        def work() -> T:
            with open_regular(self.policy.locate(path)) as file:
                return reader(file)

        return await in_thread(work)

    async def list_folder(self, path: str) -> list[str]:
        def work() -> list[str]:
            place = self.policy.locate(path)
            return [name for name in list_folder(place) if not self.policy.hides(f"{place}/{name.rstrip('/')}")]

        return await in_thread(work)

    async def update(self, path: str, change: Callable[[bytes | None], bytes]) -> None:
        policy = self.policy
        place = policy.locate(path, writing=True)
        repositories = (folder / ".git" for folder in place.parents if os.path.exists(folder / ".git"))
        if inside_any(place, itertools.chain.from_iterable(map(git.settings_of, repositories))):
            raise protected_error(path)
        in_tmp = policy.tmp is not None and inside(place, policy.tmp)
        holds_settings = place.name.lower() == PYPROJECT or place == real(self.root / PYPROJECT)

        def checked(old: bytes | None) -> bytes:
            new = change(old)
            if holds_settings and not in_tmp and flue_settings(new) != flue_settings(old):
                raise ToolError(f"[tool.flue] in {path} is protected. Leave it as it is, or ask the user to change it.")
            return new

        def work() -> None:
            if not in_tmp:
                self._changes.before_write(place)
            update_file(place, checked)
            if place in policy.committed_secrets:
                policy.committed_secrets[place] = signature(place)

        await uninterrupted(in_thread(work))

    async def grep(self, pattern: str, path: str, include: Glob | None, literal: bool, limit: int) -> list[Match]:
        return await Search(self.policy, self.ripgrep, path, include, limit, self._run_search).lines(pattern, literal)

    async def glob(self, pattern: Glob, path: str, limit: int) -> list[str]:
        return await Search(self.policy, self.ripgrep, path, pattern, limit, self._run_search).files()

    async def _run_search(
        self, command: Sequence[str], env: Mapping[str, str], timeout: float, take: OutputSink, *, cwd: Path
    ) -> int:
        return await stream(command, env, timeout, take, cwd=cwd)

    async def save_output(self, name: str, data: bytes) -> str:
        path = await in_thread(lambda: _write_new(Path("/tmp", name), data))
        self._resources.callback(path.unlink, missing_ok=True)
        self.policy.allow_reading([path])
        return str(path)

    async def changed_files(self) -> list[str]:
        return await self._changes.changed_files()


def _write_new(wanted: Path, data: bytes) -> Path:
    """Write a file that only the user can read, under a numbered name if `wanted` is taken."""
    path = wanted
    for number in itertools.count(2):
        with suppress(FileExistsError), open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.write(data)
            break
        path = wanted.with_stem(f"{wanted.stem}-{number}")
    return path


def local(
    cwd: StrPath | None = None,
    env: Mapping[str, str] | None = None,
    *,
    ripgrep: StrPath | None = None,
    pass_env: Iterable[str] = (),
    add_dirs: Iterable[StrPath] = (),
) -> Local:
    """The folder `cwd`, by default the current one. File tools stay inside it; the shell runs on the host, as you.

    Args:
        env: Variables for the shell, which otherwise gets only the usual ones of toolchains.
        ripgrep: The program for `grep` and `glob`, if not the `rg` on the PATH.
        pass_env: Globs for more variables that the shell gets from flue's environment.
        add_dirs: More folders to read and write.
    """
    return Local(cwd, env, ripgrep, pass_env, add_dirs)
