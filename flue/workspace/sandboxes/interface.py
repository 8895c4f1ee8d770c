"""All that the workspace tools ask of a sandbox, beyond the three methods that every sandbox has."""

from abc import abstractmethod
from collections.abc import Callable
from typing import BinaryIO, TypeVar

from flue.interfaces.sandbox import Sandbox
from flue.workspace.sandboxes.globs import Glob

T = TypeVar("T")

SEARCH_SECONDS = 120.0

Match = tuple[str, int, str]
"""A file's path, a line's number and its text."""


class ToolSandbox(Sandbox):
    """These methods take a path as the model wrote it, and raise ToolError if it is off limits."""

    @abstractmethod
    async def scan(self, path: str, reader: Callable[[BinaryIO], T]) -> T:
        """What `reader` makes of the file."""

    @abstractmethod
    async def update(self, path: str, change: Callable[[bytes | None], bytes]) -> None:
        """Replace the file's content, or None, with what `change` makes of it. No concurrent update is lost."""

    @abstractmethod
    async def list_folder(self, path: str) -> list[str]:
        """The sorted names in a folder, without hidden ones. Those of folders end in a slash."""

    @abstractmethod
    async def grep(self, pattern: str, path: str, include: Glob | None, literal: bool, limit: int) -> list[Match]:
        """Up to `limit` matching lines, sorted."""

    @abstractmethod
    async def glob(self, pattern: Glob, path: str, limit: int) -> list[str]:
        """Up to `limit` matching files, sorted."""

    @abstractmethod
    async def save_output(self, name: str, data: bytes) -> str:
        """Keep a file until the run ends, and give an absolute path that the tools and the shell can open."""

    @abstractmethod
    async def changed_files(self) -> list[str]:
        """The files that the run has changed so far, relative to the workspace."""
