"""The files that a harness asks flue to read or write, and those that it has changed."""

import asyncio
import functools
import itertools
import os
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

from flue.authoring.tools import ToolError
from flue.bridges.acp.sdk import RequestError
from flue.bridges.acp.wire import FileRequest
from flue.concurrency import in_thread
from flue.events import FilesChanged
from flue.inputs import TEXT_BYTES
from flue.runtime import equipment
from flue.runtime.run import Strand
from flue.text import mend

if TYPE_CHECKING:
    from flue.workspace.local import Local

FAILED = -32603

_SCAN_WHEN_STOPPING = 0.1
_NOT_WORK = {".git", ".venv", "node_modules", "__pycache__"}


class HarnessFiles:
    def __init__(self, strand: Strand, root: Path) -> None:
        self._strand, self._root, self._since = strand, root, time.time()

    async def read(self, request: FileRequest) -> dict[str, Any]:
        """Exactly what is there, neither masked nor mended, because the harness will write it back."""
        first = max(request.line or 1, 1) - 1
        last = None if request.limit is None else first + max(request.limit, 0)

        def lines(file: BinaryIO) -> str:
            taken = bytearray()
            for line in itertools.islice(iter(lambda: file.readline(TEXT_BYTES + 1), b""), first, last):
                taken += line
                if len(taken) > TEXT_BYTES:
                    raise ValueError(f"it is over the limit of {TEXT_BYTES >> 20} MB; read a part of it")
            return taken.decode()

        with _as_request_error(request.path):
            return {"content": await self._workspace.scan(request.path, lines)}

    def check_write(self, request: FileRequest) -> None:
        """So that nobody is asked to approve what cannot be done."""
        with _as_request_error(request.path):
            if request.content is None:
                raise ValueError("the request has no content")
            self._workspace.fence.locate(request.path, writing=True)

    async def write(self, request: FileRequest) -> dict[str, Any]:
        with _as_request_error(request.path):
            await self._workspace.write_file(request.path, mend(request.content or "").encode())
        await self.report([request.path])
        return {}

    async def report(self, paths: Iterable[str]) -> None:
        """Relative to the workspace, where they are in it."""
        inside, known = os.path.join(self._root, ""), self._strand.run.journal.tally.artifacts
        names = (mend(os.path.normpath(os.path.join(inside, path)).removeprefix(inside)) for path in paths)
        if new := [name for name in dict.fromkeys(names) if name not in known]:
            await self._strand.record(FilesChanged(new))

    async def report_scan(self) -> None:
        """ACP does not say what a command changed, so look."""
        found: list[str] = []
        task = asyncio.current_task()
        scan = in_thread(lambda: found.extend(self._changed()))
        await asyncio.wait([scan], timeout=_SCAN_WHEN_STOPPING if task and task.cancelling() else None)
        await self.report(sorted(found))

    def _changed(self) -> Iterator[str]:
        fence, folders = self._workspace.fence, [str(self._root)]
        ours = {str(path) for path in fence.hidden}
        while folders:
            with suppress(OSError), os.scandir(folders.pop()) as entries:
                for entry in entries:
                    if entry.name in _NOT_WORK or entry.path in ours:
                        continue
                    with suppress(OSError):
                        if not entry.is_dir(follow_symlinks=False):
                            if entry.stat(follow_symlinks=False).st_ctime >= self._since:
                                yield entry.path
                        elif not (entry.name.startswith(".") and entry.name.endswith("_cache")):
                            folders.append(entry.path)

    @functools.cached_property
    def _workspace(self) -> "Local":
        from flue.workspace.local import local

        run = self._strand.run
        return local(self._root).fenced(equipment.obeyed_files(run, self._strand.latest), equipment.secret_files(run))


@contextmanager
def _as_request_error(path: str) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise RequestError.resource_not_found(path) from None
    except ToolError as error:
        raise RequestError(FAILED, str(error)) from None
    except (OSError, ValueError) as error:
        raise RequestError(FAILED, f"{path}: {getattr(error, 'strerror', None) or error}") from None
