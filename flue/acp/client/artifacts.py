"""The files that a harness has changed: those that it names, and those that a scan of the workspace finds."""

import asyncio
import os
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from flue._util.concurrency import in_thread
from flue._util.text import fix_surrogates
from flue.events import FilesChanged
from flue.runtime.run import AgentRun
from flue.workspace.toolset import secret_files

_SECONDS_WHEN_STARTING = 1.0
_SECONDS_WHEN_STOPPING = 0.1
_SKIPPED_FOLDERS = {".git", ".venv", "node_modules", "__pycache__"}


class Artifacts:
    def __init__(self, agent_run: AgentRun, root: Path) -> None:
        self._agent_run = agent_run
        self._root = root
        self._started_at = time.time()
        own = [os.path.realpath(path) for path in secret_files(agent_run.toolset_context()) if path.name != ".env"]
        # The store and the audit change during every run. A final `*` stands for any ending.
        self._own_files = set(own)
        self._own_prefixes = tuple(path.removesuffix("*") for path in own if path.endswith("*"))
        # List the files now, because a deleted file leaves no trace and a harness may act before it reports the call.
        self._files_before = in_thread(lambda: {file.path for file in self._files()})

    async def report(self, paths: Iterable[str]) -> None:
        known = self._agent_run.run.conversation.totals.artifacts or {}
        if new := [name for name in dict.fromkeys(map(self._name, paths)) if name not in known]:
            await self._agent_run.record(FilesChanged(new))

    async def wait_for_listing(self, *, briefly: bool = False) -> None:
        """`briefly` keeps a huge workspace from holding up a task that may change nothing."""
        await asyncio.wait([self._files_before], timeout=_SECONDS_WHEN_STARTING if briefly else None)

    async def find_changes(self) -> None:
        """Scan the workspace. A run that is being stopped reports only what a moment of scanning finds."""
        found: list[str] = []
        task = asyncio.current_task()
        scan = in_thread(lambda: found.extend(self._changed()))
        await asyncio.wait([scan], timeout=_SECONDS_WHEN_STOPPING if task and task.cancelling() else None)
        await self.report(sorted(found))

    def _name(self, path: str) -> str:
        """The path relative to the workspace, or absolute if it is outside."""
        inside = os.path.join(self._root, "")
        place = os.path.normpath(os.path.join(inside, path))
        if not place.startswith(inside) and "\0" not in place and (real := os.path.realpath(place)).startswith(inside):
            place = real
        return fix_surrogates(place.removeprefix(inside))

    def _changed(self) -> Iterator[str]:
        was_listed = self._files_before.done()
        missing = set(self._files_before.result() if was_listed else ())
        for file in self._files():
            with suppress(OSError):
                is_new = was_listed and file.path not in missing
                if is_new or file.stat(follow_symlinks=False).st_ctime >= self._started_at:
                    yield file.path
            missing.discard(file.path)
        yield from missing

    def _is_own(self, path: str) -> bool:
        return path in self._own_files or path.startswith(self._own_prefixes)

    def _files(self) -> Iterator[os.DirEntry[str]]:
        folders = [str(self._root)]
        while folders:
            with suppress(OSError), os.scandir(folders.pop()) as entries:
                for entry in entries:
                    if entry.name in _SKIPPED_FOLDERS or self._is_own(entry.path):
                        continue
                    if not entry.is_dir(follow_symlinks=False):
                        yield entry
                    elif not (entry.name.startswith(".") and entry.name.endswith("_cache")):
                        folders.append(entry.path)
