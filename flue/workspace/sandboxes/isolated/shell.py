"""The isolated shell of one run: its sandbox, and what is done before and after each command."""

import asyncio
import sys
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path

from flue._util.concurrency import in_thread
from flue.project.sandbox_records import SettingsRecord
from flue.project.trust import records_folder
from flue.workspace.sandboxes import git
from flue.workspace.sandboxes.files import inside_any, outermost, real
from flue.workspace.sandboxes.isolated.after_kill import Journal, set_aside_if_killed
from flue.workspace.sandboxes.isolated.container import Container, Mount, open_container
from flue.workspace.sandboxes.isolated.covers import EMPTY_FOLDER, Covers
from flue.workspace.sandboxes.isolated.git_guard import GitGuard
from flue.workspace.sandboxes.isolated.gitconfig import IGNORE_FILE, UserConfig
from flue.workspace.sandboxes.isolated.layout import SUPPORT, Layout
from flue.workspace.sandboxes.policy import PathPolicy
from flue.workspace.sandboxes.programs import GIT_SECONDS, OutputSink
from flue.workspace.sandboxes.survey import Survey

_COVER_INTERVAL = 0.1
"""How many seconds pass between two looks for lost covers, while a process is alive in the sandbox."""
_MAKE_EMPTY_FILES = 'for file; do [ -e "$file" ] || { mkdir -p -- "${file%/*}"; true >> "$file"; }; done'


class Shell:
    """The constructor walks through the workspace, which may take a moment. `started` then starts the sandbox."""

    _container: Container
    _journal: Journal

    def __init__(
        self,
        policy: PathPolicy,
        scratch: Path,
        env: Mapping[str, str],
        needed: Iterable[Path],
        parent_folders: Iterable[Path],
        notify: Callable[[str], object],
        *,
        network: bool,
    ) -> None:
        """
        Args:
            scratch: The run's own folder on the host.
            needed: More paths that the shell must see.
            parent_folders: For a subagent, the wider workspace of its parents, whose secrets it must not see either.
            notify: Shows a line to the user.
        """
        self._policy = policy
        self._scratch = scratch
        self._network = network
        self._notify = notify
        self._git_config = UserConfig(policy.root)
        self._layout = Layout(policy, scratch, env, [*needed, *self._git_config.files])
        self.survey = Survey(outermost([*policy.writable, self._layout.checkout, *parent_folders]))
        self._covers = Covers(policy, self._layout)
        self._covers.add(self.survey)
        self._covers.add_sockets()
        self._guard = GitGuard(self._layout.writable)
        self._guard.accept_existing(self.survey.checkouts)
        self._repositories = set(filter(None, map(git.repository_of, self.survey.checkouts)))
        used_by_host = map(real, [Path(sys.prefix), Path(sys.base_prefix), *git.user_config_files()])
        self._used_by_host = [
            str(path)
            for path in used_by_host
            if inside_any(path, self._layout.writable) and not inside_any(policy.root, [path])
        ]
        self._always_covered = {file for file in self.survey.settings if str(file) in self._covers.hidden}
        """The settings files that the shell has had no chance to write."""
        self._covering = asyncio.Lock()
        self._covered: set[str] = set()
        """Every path that has had a mount."""
        self.notes: list[str] = []
        """What was set aside, until the model has been told."""

    @asynccontextmanager
    async def started(self, bubblewrap: str) -> AsyncIterator[None]:
        async with AsyncExitStack() as stack:
            self._journal = stack.enter_context(set_aside_if_killed(self._guard, self._layout.writable))
            record = SettingsRecord(records_folder(), self._policy.writable, self.survey.settings, self._policy.obeyed)
            stack.push_async_callback(self._finish, record)
            self._container = await stack.enter_async_context(open_container(bubblewrap, self._prepare()))
            self._journal.update(self._container.pid)
            stack.callback(self._note_changes_by_user)
            # Where the kernel has no overlays for users, the caches stay read-only.
            if self._layout.caches:
                spare = f"{SUPPORT}/spare"
                await self._container.mount([Mount("overlay", spare, str(cache)) for cache in self._layout.caches])
            stack.callback(asyncio.create_task(self._keep_covered()).cancel)
            yield

    async def run(
        self, command: Sequence[str], env: Mapping[str, str], timeout: float, take: OutputSink, *, cwd: Path
    ) -> int:
        async with self._covering:
            await self._cover_before_command()
        if self._container.idle:
            self._guard.begin_busy_period()
        self._journal.update(self._container.pid)
        try:
            await self._keep_other_work_trees(env)
            return await self._container.run(command, env, timeout, take, cwd)
        finally:
            if self._container.idle:
                self._guard.end_busy_period()
                self._journal.update(self._container.pid)
            for note in self._guard.set_aside(self._policy.writable):
                self._notify(note)
                self.notes.append(note)
            self._covers.accept_edits_to_committed()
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
        return [*self._guard.read_only, *self._used_by_host]

    def _write_ignore_rules(self) -> None:
        paths = (*self._covers.hidden, *self._read_only())
        mounted = sorted(path for path in paths if inside_any(path, self._policy.writable) and "/.git/" not in path)
        (self._scratch / "support" / IGNORE_FILE).write_bytes(self._git_config.ignore_rules(mounted))

    async def _keep_other_work_trees(self, env: Mapping[str, str]) -> None:
        """Give each linked work tree that the shell cannot see an empty `.git` file inside the sandbox.

        Otherwise `git worktree prune` and `git gc` would take the work tree for deleted, and remove its index.
        """
        links = (link for repository in self._repositories for link in git.work_tree_links(repository))
        if unseen := [str(link) for link in links if not self._layout.shows(link)]:
            command = ["/bin/sh", "-c", _MAKE_EMPTY_FILES, "sh", *unseen]
            await self._container.run(command, env, GIT_SECONDS, lambda output: False, Path("/"))

    async def _keep_covered(self) -> None:
        """The user may save a hidden file during a long command, or while a server runs in the background."""
        while True:
            await asyncio.sleep(_COVER_INTERVAL)
            if self._container.idle:
                continue
            async with self._covering:
                with suppress(OSError):  # If the failure lasts, the next command reports it.
                    mount_points = self._mount_points()
                    if self._covered - mount_points.keys():
                        self._forget_exposed_settings()
                        await self._add_missing_covers(mount_points)

    async def _cover_before_command(self) -> None:
        """Raises OSError if a file cannot be covered, so that no command sees it."""
        self._note_changes_by_user()
        mount_points = self._mount_points()
        self._covers.add(Survey(self._policy.writable, deep=False))
        # With the host's network, the sockets of the shell's own processes would be listed and covered too.
        if self._container.idle or not self._network:
            self._covers.add_sockets()
        await self._add_missing_covers(mount_points)

    async def _add_missing_covers(self, mount_points: Mapping[str, str]) -> None:
        read_only = self._read_only()
        if missing := self._covers.missing(read_only, mount_points):
            self._write_ignore_rules()
            pins = sorted(set(map(str, self._covers.pinned(read_only))) - mount_points.keys())
            reason = await self._container.mount([*(Mount("--bind", pin, pin) for pin in pins), *missing])
            mount_points = self._mount_points()
            if missing := self._covers.missing(read_only, mount_points):
                raise OSError(f"{missing[0].target} changed on the host and could not be covered again ({reason})")
        self._covered |= mount_points.keys()

    def _mount_points(self) -> Mapping[str, str]:
        """Raises OSError if the workspace is no longer mounted where it was."""
        mount_points = self._container.mount_points()
        if not all(str(folder) in mount_points for folder in self._layout.writable):
            raise OSError("the workspace, or a folder above it, was renamed, so no more commands can run")
        self._covers.follow_renames(mount_points)
        return mount_points

    def _note_changes_by_user(self) -> None:
        """Account for what happened on the host since the last command ended."""
        if self._container.idle:
            self._guard.accept_new(self._policy.writable)
        else:
            self._forget_exposed_settings()

    def _forget_exposed_settings(self) -> None:
        """A settings file that has lost its cover may have been written by the shell."""
        covered: Mapping[str, str] = {}
        with suppress(OSError):
            covered = self._mount_points()
        self._always_covered = {file for file in self._always_covered if str(file) in covered}

    async def _finish(self, record: SettingsRecord) -> None:
        """Now that every process has ended, look at all that the shell may have left anywhere in the workspace."""
        survey = None
        try:
            survey = await in_thread(lambda: Survey(outermost(self._policy.writable)))
            for note in await in_thread(lambda: self._guard.set_aside_everywhere(survey.checkouts)):
                self._notify(note)
        finally:
            changed = record.close(survey.settings if survey else None, self._always_covered)
        if changed:
            names = ", ".join(self._policy.name_of(file) for file in changed)
            self._notify(f"{names} changed during this run. Review that, since flue obeys it only after --trust")
