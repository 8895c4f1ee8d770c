"""The files that a harness has changed: those that it names, and those that a look at the workspace finds."""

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

_SECONDS_WHEN_STARTING, _SECONDS_WHEN_STOPPING = 1.0, 0.1
_NOT_WORK = {".git", ".venv", "node_modules", "__pycache__"}


class Artifacts:
    def __init__(self, agent_run: AgentRun, root: Path) -> None:
        self._agent_run, self._root, self._since = agent_run, root, time.time()
        self._ours = {
            os.path.realpath(path) for path in secret_files(agent_run.toolset_context()) if path.name != ".env"
        }
        # A deleted or moved file leaves no trace, and a harness may act before it tells of the call.
        self._before = in_thread(lambda: {file.path for file in self._files()})

    async def report(self, paths: Iterable[str]) -> None:
        known = self._agent_run.run.conversation.totals.artifacts or {}
        if new := [name for name in dict.fromkeys(map(self._name, paths)) if name not in known]:
            await self._agent_run.record(FilesChanged(new))

    async def look_before(self, *, briefly: bool = False) -> None:
        """Wait until it is known which files there are. A huge workspace must not hold up a mere question."""
        await asyncio.wait([self._before], timeout=_SECONDS_WHEN_STARTING if briefly else None)

    async def look_after(self) -> None:
        """A run that is being stopped reports what it has found in a moment."""
        found: list[str] = []
        task = asyncio.current_task()
        looking = in_thread(lambda: found.extend(self._changed()))
        await asyncio.wait([looking], timeout=_SECONDS_WHEN_STOPPING if task and task.cancelling() else None)
        await self.report(sorted(found))

    def _name(self, path: str) -> str:
        """Relative to the workspace, where it is in it."""
        inside = os.path.join(self._root, "")
        place = os.path.normpath(os.path.join(inside, path))
        if not place.startswith(inside) and "\0" not in place and (real := os.path.realpath(place)).startswith(inside):
            place = real
        return fix_surrogates(place.removeprefix(inside))

    def _changed(self) -> Iterator[str]:
        listed = self._before.done()
        missing = set(self._before.result() if listed else ())
        for file in self._files():
            with suppress(OSError):
                if (listed and file.path not in missing) or file.stat(follow_symlinks=False).st_ctime >= self._since:
                    yield file.path
            missing.discard(file.path)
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
