"""The isolated shell of one run: its sandbox, and what is done before and after each command."""

import asyncio
import math
import sys
import time
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path

from flue._util.concurrency import in_thread
from flue.project.sandbox_records import SettingsRecord
from flue.project.trust import records_folder
from flue.workspace.sandboxes import git
from flue.workspace.sandboxes.files import inside_any, outermost, real
from flue.workspace.sandboxes.isolated.container import Container, Mount, open_container
from flue.workspace.sandboxes.isolated.covers import EMPTY_FOLDER, Covers
from flue.workspace.sandboxes.isolated.git_guard import GitGuard
from flue.workspace.sandboxes.isolated.gitconfig import IGNORE_FILE, UserConfig
from flue.workspace.sandboxes.isolated.layout import SUPPORT, Layout
from flue.workspace.sandboxes.policy import PathPolicy
from flue.workspace.sandboxes.programs import Take
from flue.workspace.sandboxes.survey import Survey

_CLOCK_SLACK = 0.02
"""File times come from a clock that may lag by some milliseconds."""


class Shell:
    """Making one walks through the workspace, which may take a moment. `started` then starts the sandbox."""

    _container: Container

    def __init__(
        self,
        policy: PathPolicy,
        scratch: Path,
        env: Mapping[str, str],
        needed: Iterable[Path],
        around: Iterable[Path],
        *,
        network: bool,
    ) -> None:
        """
        Args:
            scratch: The run's own folder on the host.
            needed: More paths that the shell must see.
            around: More folders whose secrets it must not see.
        """
        self._policy = policy
        self._scratch = scratch
        self._network = network
        self._git_config = UserConfig(policy.root)
        self._layout = Layout(policy, scratch, env, [*needed, *self._git_config.files])
        self.survey = Survey(outermost([*policy.writable, self._layout.checkout, *around]))
        self._covers = Covers(policy, self._layout)
        self._covers.add(self.survey)
        self._covers.add_sockets()
        self._guard = GitGuard(self.survey.checkouts, self._layout.writable)
        host_programs = map(real, [Path(sys.prefix), Path(sys.base_prefix), *git.user_config_files()])
        self._host_programs = [
            str(path)
            for path in host_programs
            if inside_any(path, self._layout.writable) and not inside_any(policy.root, [path])
        ]
        self._always_covered = {file for file in self.survey.settings if str(file) in self._covers.hidden}
        """The settings files that the shell has had no chance to write."""
        self._covering = asyncio.Lock()
        self._busy: list[tuple[float, float]] = [(0, time.time())]
        """The start and the end of each period in which a process was alive inside.

        All the time before the run counts too, because the shell can move an old file into place.
        """
        self.notes: list[str] = []
        """What was set aside and has not been told yet."""

    @asynccontextmanager
    async def started(self, bubblewrap: str, notify: Callable[[str], object]) -> AsyncIterator[None]:
        record = SettingsRecord(records_folder(), self._policy.writable, self.survey.settings, self._policy.obeyed)
        async with AsyncExitStack() as stack:
            stack.push_async_callback(self._finish, record, notify)
            self._container = await stack.enter_async_context(open_container(bubblewrap, self._prepare()))
            stack.callback(self._catch_up)
            # Where the kernel has no overlays for users, the caches stay read-only.
            if self._layout.caches:
                spare = f"{SUPPORT}/spare"
                await self._container.mount([Mount("overlay", spare, str(cache)) for cache in self._layout.caches])
            yield

    async def run(
        self, command: Sequence[str], env: Mapping[str, str], timeout: float, take: Take, *, cwd: Path
    ) -> int:
        async with self._covering:
            await self._cover_again()
        if self._container.idle:
            self._busy.append((time.time() - _CLOCK_SLACK, math.inf))
        try:
            return await self._container.run(command, env, timeout, take, cwd)
        finally:
            if self._container.idle:
                self._busy[-1] = (self._busy[-1][0], time.time())
            self.notes += self._guard.set_aside(self._policy.writable, self._busy)
            self._covers.keep_visible()
            self._forget_exposed_settings()

    def tracked_secrets(self) -> list[Path]:
        """The hidden files that git tracks."""
        index = git.Index()
        return [file for file in self.survey.secrets if str(file) in self._covers.hidden and index.tracks(file)]

    async def show_instead(self, contents: Mapping[Path, bytes]) -> None:
        """Cover each hidden file with this content."""
        for number, (file, content) in enumerate(contents.items()):
            (self._scratch / f"support/committed-{number}").write_bytes(content)
            self._covers.stand_ins[str(file)] = f"{SUPPORT}/committed-{number}"
        stand_ins = self._covers.stand_ins.items()
        await self._container.mount([Mount("--ro-bind", source, path) for path, source in stand_ins])

    def _prepare(self) -> list[str]:
        """Write the sandbox's own files, and give bubblewrap's arguments."""
        files = {f"home/{name}": content for name, content in self._layout.home_files()}
        files["home/.gitconfig"] = self._git_config.text
        files[f"support/{EMPTY_FOLDER}/.gitignore"] = b"*\n"
        for name, content in files.items():
            (self._scratch / name).parent.mkdir(parents=True, exist_ok=True)
            (self._scratch / name).write_bytes(content)
        (self._scratch / "support/spare").mkdir(exist_ok=True)
        self._write_ignore_rules()
        read_only = self._read_only()
        arguments = ["--share-net"] if self._network else []
        arguments += self._layout.arguments(self._covers.pinned(read_only))
        for kind, source, target in self._covers.missing(read_only, {}):
            on_host = self._scratch / "support" / EMPTY_FOLDER if source.startswith(f"{SUPPORT}/") else source
            arguments += [kind, str(on_host), target]
        return arguments

    def _read_only(self) -> list[str]:
        return [*self._guard.read_only, *self._host_programs]

    def _write_ignore_rules(self) -> None:
        paths = (*self._covers.hidden, *self._read_only())
        mounted = sorted(path for path in paths if inside_any(path, self._policy.writable) and "/.git/" not in path)
        (self._scratch / "support" / IGNORE_FILE).write_bytes(self._git_config.ignore_rules(mounted))

    async def _cover_again(self) -> None:
        """Raises OSError if a file cannot be covered, so that no command sees it."""
        container = self._container
        self._catch_up()
        mount_points = self._mount_points()
        self._covers.add(Survey(self._policy.writable, deep=False))
        if container.idle or not self._network:  # With the host's network, the shell's own sockets are listed too.
            self._covers.add_sockets()
        read_only = self._read_only()
        if missing := self._covers.missing(read_only, mount_points):
            self._write_ignore_rules()
            pins = sorted(set(map(str, self._covers.pinned(read_only))) - mount_points.keys())
            reason = await container.mount([*(Mount("--bind", pin, pin) for pin in pins), *missing])
            if missing := self._covers.missing(read_only, self._mount_points()):
                raise OSError(f"{missing[0].target} changed on the host and could not be covered again ({reason})")

    def _mount_points(self) -> Mapping[str, str]:
        mount_points = self._container.mount_points()
        if not all(str(folder) in mount_points for folder in self._layout.writable):
            raise OSError("the workspace, or a folder above it, was renamed, so no more commands can run")
        self._covers.follow_renames(mount_points)
        return mount_points

    def _catch_up(self) -> None:
        """Take note of what has happened since the last command ended."""
        if self._container.idle:
            self._guard.accept(self._policy.writable)
        else:
            self._forget_exposed_settings()

    def _forget_exposed_settings(self) -> None:
        covered: Mapping[str, str] = {}
        with suppress(OSError):
            covered = self._mount_points()
        self._always_covered = {file for file in self._always_covered if str(file) in covered}

    async def _finish(self, record: SettingsRecord, notify: Callable[[str], object]) -> None:
        """Now that every process has ended, look at all that the shell may have left anywhere in the workspace."""
        survey = None
        try:
            survey = await in_thread(lambda: Survey(outermost(self._policy.writable)))
            for note in self._guard.set_aside(survey.checkouts, self._busy):
                notify(note)
        finally:
            record.close(survey.settings if survey else None, self._always_covered)
