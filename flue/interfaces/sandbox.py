"""What a sandbox must do, so that the workspace tools can act in it."""

from abc import ABC, abstractmethod

from msgspec import Struct

TIMED_OUT = 124


class Executed(Struct, frozen=True):
    """How a command ended."""

    output: str
    """stdout and stderr together. Of more than 16 MB, the built-in sandboxes keep the start and the end."""
    exit_code: int = 0
    """124 if the time ran out."""


class Sandbox(ABC):
    """Where the workspace tools act. For a remote one, set `cwd` and write the three abstract methods."""

    cwd: str = "/workspace"
    """The absolute path of the workspace, where commands start."""
    notes: str = ""
    """What the model should know about the shell."""

    @abstractmethod
    async def exec(self, command: str, timeout: float) -> Executed:
        """Run a shell command in `cwd`, and end it after `timeout` seconds."""

    @abstractmethod
    async def read_file(self, path: str) -> bytes:
        """The file's content. Raises FileNotFoundError if there is no such file."""

    @abstractmethod
    async def write_file(self, path: str, data: bytes) -> None:
        """Make the file, and the folders above it, or replace it."""

    async def start(self) -> None:  # noqa: B027
        """Called once before a run is admitted. An exception makes the run `sandbox_unavailable`."""

    async def stop(self) -> None:  # noqa: B027
        """Called once after the run, however it ends."""
