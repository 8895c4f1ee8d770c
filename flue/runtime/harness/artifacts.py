"""The files that a harness has changed: those that it names, and those that a look at the workspace finds."""

import asyncio
import os
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from flue.concurrency import in_thread
from flue.events import FilesChanged
from flue.runtime import equipment
from flue.runtime.run import Strand
from flue.text import mend

_SECONDS_WHEN_STOPPING = 0.1
_NOT_WORK = {".git", ".venv", "node_modules", "__pycache__"}


class Artifacts:
    def __init__(self, strand: Strand, root: Path) -> None:
        self._strand, self._root, self._since = strand, root, time.time()
        self._ours = {os.path.realpath(path) for path in equipment.secret_files(strand.run) if path.name != ".env"}
        self._before: set[str] | None = None

    async def report(self, paths: Iterable[str]) -> None:
        """Relative to the workspace, where they are in it."""
        inside, known = os.path.join(self._root, ""), self._strand.run.journal.tally.artifacts
        names = (mend(os.path.normpath(os.path.join(inside, path)).removeprefix(inside)) for path in paths)
        if new := [name for name in dict.fromkeys(names) if name not in known]:
            await self._strand.record(FilesChanged(new))

    async def look_before(self) -> None:
        """Note which files there are, because a deleted one leaves no trace."""
        if self._before is None:
            self._before = await in_thread(lambda: {file.path for file in self._files()})

    async def look_after(self) -> None:
        """A run that is being stopped reports what it has found in a moment."""
        found: list[str] = []
        task = asyncio.current_task()
        looking = in_thread(lambda: found.extend(self._changed()))
        await asyncio.wait([looking], timeout=_SECONDS_WHEN_STOPPING if task and task.cancelling() else None)
        await self.report(sorted(found))

    def _changed(self) -> Iterator[str]:
        missing = set(self._before or ())
        for file in self._files():
            missing.discard(file.path)
            with suppress(OSError):
                if file.stat(follow_symlinks=False).st_ctime >= self._since:
                    yield file.path
        yield from missing

    def _files(self) -> Iterator[os.DirEntry[str]]:
        folders = [str(self._root)]
        while folders:
            with suppress(OSError), os.scandir(folders.pop()) as entries:
                for entry in entries:
                    if entry.name in _NOT_WORK or entry.path in self._ours:
                        continue
                    if not entry.is_dir(follow_symlinks=False):
                        yield entry
                    elif not (entry.name.startswith(".") and entry.name.endswith("_cache")):
                        folders.append(entry.path)
