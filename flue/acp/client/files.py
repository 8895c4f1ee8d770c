"""The file system that flue offers a harness: the workspace, under the path policy of flue's own file tools."""

import functools
import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from flue._util.text import fix_surrogates
from flue.acp.client.protocol import NOT_FOUND, ReadRequest, RequestError, WriteRequest
from flue.authoring.tools import ToolError
from flue.inputs import TEXT_BYTES
from flue.runtime.run import AgentRun
from flue.workspace.toolset import obeyed_files, secret_files

if TYPE_CHECKING:
    from flue.workspace.sandboxes.local import Local


class Files:
    def __init__(self, agent_run: AgentRun, root: Path) -> None:
        self._agent_run = agent_run
        self._root = root
        # The harness's own tools may come across these files, whether or not flue has loaded them.
        for folder in {root, agent_run.run.project.root}:
            agent_run.run.redactor.register_file(folder / ".env")

    async def read(self, request: ReadRequest) -> str:
        """The exact text, with no secret masked, because the harness may write it back."""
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
            return await self._workspace.scan(request.path, lines)

    def check_write(self, request: WriteRequest) -> None:
        """Refuse a path that is off limits, before the user is asked to approve the write."""
        with _as_request_error(request.path):
            self._workspace.policy.locate(request.path, writing=True)

    async def write(self, request: WriteRequest) -> None:
        with _as_request_error(request.path):
            await self._workspace.write_file(request.path, fix_surrogates(request.content).encode())

    @functools.cached_property
    def _workspace(self) -> "Local":
        from flue.workspace.sandboxes.local import local

        context = self._agent_run.toolset_context()
        return local(self._root).for_run(obeyed_files(context, self._agent_run.spec), secret_files(context))


@contextmanager
def _as_request_error(path: str) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise RequestError(f"Resource not found: {path}", NOT_FOUND) from None
    except ToolError as error:
        raise RequestError(str(error)) from None
    except (OSError, ValueError) as error:
        raise RequestError(f"{path}: {getattr(error, 'strerror', None) or error}") from None
