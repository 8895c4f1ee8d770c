"""`isolated()`: a folder on this machine, with the shell inside bubblewrap."""

import asyncio
import errno
import os
import subprocess
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from flue._util.concurrency import in_thread
from flue._util.processes import if_killed
from flue.interfaces.sandbox import Executed
from flue.project.trust import records_folder, state_folder
from flue.workspace.sandboxes import git
from flue.workspace.sandboxes.files import inside_any, real, update_file
from flue.workspace.sandboxes.isolated.bubblewrap import isolation_problem as isolation_problem
from flue.workspace.sandboxes.local import Local, StrPath
from flue.workspace.sandboxes.programs import OutputSink, host_program

if TYPE_CHECKING:
    from flue.workspace.sandboxes.isolated.shell import Shell

_REMOVE_FOLDER = 'rm -rf -- "$1" || { chmod -R u+rwx -- "$1"; rm -rf -- "$1"; }'
_BUSY_ADVICE = (
    "If a path is 'busy', it is or holds something that is hidden or protected, such as .env or git's config, and"
    " cannot be removed or replaced. The command is then only partly done, whatever its exit code. Check what is left"
    " (`git status`, `git stash list`), keep that path out of commits, and tell the user, who can finish the job."
)


class Isolated(Local):
    """The sandbox starts with the first command, so a run without one does not pay for it."""

    network = False

    def _reset(self) -> None:
        super()._reset()
        self._shell: Shell | None = None
        self._scratch: Path | None = None
        self._host_searches: set[asyncio.Future[int]] = set()

    @property
    def folders(self) -> list[Path]:
        """Unless a folder was named, the whole checkout: a `git checkout` that is half applied loses work."""
        return super().folders if self.has_explicit_cwd else [*super().folders, git.checkout_of(self.root)]

    @property
    def notes(self) -> str:  # type: ignore[override]
        notes = [
            f"The shell is isolated: it can write only in the workspace, and it has {'' if self.network else 'no '}"
            "network access. Its /tmp and home folder last until the run ends. Git's hooks and config are read-only."
            " Uncommitted files such as .env are hidden."
        ]
        checkout = git.checkout_of(self.root)
        if not inside_any(checkout, self.folders):
            notes.append("The repository is outside the workspace, so git can only read.")
        if others := sorted({str(folder) for folder in self.folders} - {self.cwd}):
            notes.append(f"You can also write in {', '.join(others)}.")
        return " ".join(notes)

    async def start(self) -> None:
        await super().start()
        if problem := await in_thread(lambda: isolation_problem(self.root)):
            raise OSError(problem)
        try:
            records_folder().mkdir(parents=True, exist_ok=True, mode=0o700)
            if not os.access(records_folder(), os.W_OK):
                raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
        except OSError as error:
            raise OSError(
                f"flue must keep a record of the project's settings in {records_folder()}, but cannot"
                f" ({error.strerror}). Set XDG_STATE_HOME to a folder that you can write"
            ) from None
        self._choose_scratch()

    async def exec(self, command: str, timeout: float = 120) -> Executed:
        done = await super().exec(command, timeout)
        assert self._shell
        notes = [f"{note} Tell the user." for note in self._shell.notes]
        self._shell.notes.clear()
        if os.strerror(errno.EBUSY) in done.output:
            notes.append(_BUSY_ADVICE)
        return Executed("\n".join([done.output, *(f"[{note}]" for note in notes)]), done.exit_code)

    async def update(self, path: str, change: Callable[[bytes | None], bytes]) -> None:
        self._make_scratch()
        await super().update(path, change)

    async def save_output(self, name: str, data: bytes) -> str:
        if not self.policy.tmp:
            return await super().save_output(name, data)
        place = self._make_scratch() / "tmp" / name
        await in_thread(lambda: update_file(place, lambda old: data))
        return f"/tmp/{name}"

    async def _before_first_command(self) -> None:
        from flue.workspace.sandboxes.isolated.shell import Shell

        if self._shell:  # An earlier command started the shell, and was then cancelled.
            return
        bubblewrap = host_program("bwrap", self.root)
        if not bubblewrap:
            raise OSError("bubblewrap is not installed")
        scratch = self._make_scratch()
        env = self._environment()
        search_programs = [Path(__file__).parents[1], *([Path(self.ripgrep)] if self.ripgrep else [])]
        shell = await in_thread(
            lambda: Shell(
                self.policy, scratch, env, search_programs, self.parent_folders, self.notify, network=self.network
            )
        )
        self._mask_secrets(shell.survey.secrets)
        await self._resources.enter_async_context(shell.started(bubblewrap))
        self._shell = shell
        if self._host_searches:
            await asyncio.wait(self._host_searches)
        await self._show_committed_versions(shell)

    async def _show_committed_versions(self, shell: "Shell") -> None:
        """A tracked file that git cannot read would fail `git stash`, `git commit -a` and many more."""
        contents = {}
        for file in shell.tracked_secrets():
            if (content := await self._git(["cat-file", "blob", f":./{file.name}"], file.parent)) is not None:
                contents[file] = content
        if contents:
            await shell.show_instead(contents)
            await self._git(["update-index", "-q", "--refresh"], self.root)

    async def _run(
        self, command: Sequence[str], env: Mapping[str, str], timeout: float, take: OutputSink, *, cwd: Path
    ) -> int:
        assert self._shell
        return await self._shell.run(command, env, timeout, take, cwd=cwd)

    async def _run_search(
        self, command: Sequence[str], env: Mapping[str, str], timeout: float, take: OutputSink, *, cwd: Path
    ) -> int:
        """Search inside the sandbox once it has started, as a command could misdirect a search on the host."""
        if self._shell:
            return await self._run(command, env, timeout, take, cwd=cwd)
        search = asyncio.ensure_future(super()._run_search(command, env, timeout, take, cwd=cwd))
        self._host_searches.add(search)
        search.add_done_callback(self._host_searches.discard)
        return await search

    def _environment(self) -> dict[str, str]:
        """With the workspace's own virtual environment activated, if it has one."""
        # uv would warn, on every install, that it cannot link from its cache across mounts.
        env = super()._environment() | {"TMPDIR": "/tmp", "UV_LINK_MODE": "copy"}
        for folder in (self.root / ".venv", self.root / "venv", git.checkout_of(self.root) / ".venv"):
            if os.path.isfile(folder / "pyvenv.cfg"):
                env |= {"VIRTUAL_ENV": str(folder), "PATH": f"{folder / 'bin'}:{env.get('PATH', os.defpath)}"}
                break
        return env | self.env

    def _choose_scratch(self) -> Path:
        """The folder on the host for the shell's /tmp and home folder."""
        if not self._scratch:
            places = map(real, ("/var/tmp", os.environ.get("TMPDIR") or "/tmp"))
            usable = (path for path in places if os.access(path, os.W_OK) and not inside_any(path, self.folders))
            self._scratch = next(usable, real(state_folder().parent)) / f"flue-{os.urandom(8).hex()}"
            if not inside_any(real("/tmp"), self.folders):
                self.policy.tmp = self._scratch / "tmp"
        return self._scratch

    def _make_scratch(self) -> Path:
        scratch = self._choose_scratch()
        if not scratch.exists():
            self._resources.enter_context(if_killed(f"sleep 1; {_REMOVE_FOLDER}", str(scratch)))
            scratch.mkdir(mode=0o700)
            self._resources.push_async_callback(_remove, scratch)
            (scratch / "tmp").mkdir()
        return scratch


async def _remove(folder: Path) -> None:
    command = ["/bin/sh", "-c", _REMOVE_FOLDER, "sh", str(folder)]
    await in_thread(lambda: subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, env={}))


def isolated(
    cwd: StrPath | None = None,
    env: Mapping[str, str] | None = None,
    network: bool = False,
    *,
    ripgrep: StrPath | None = None,
    pass_env: Iterable[str] = (),
    add_dirs: Iterable[StrPath] = (),
) -> Isolated:
    """Like `local`, but the shell can write only in the workspace, sees no secrets, and has no network unless asked.

    Without `cwd`, it starts in the current folder and can write in the whole checkout around that. It needs Linux and
    bubblewrap; without them the run fails as `sandbox_unavailable`.
    """
    sandbox = Isolated(cwd, env, ripgrep, pass_env, add_dirs)
    sandbox.network = bool(network)
    return sandbox
