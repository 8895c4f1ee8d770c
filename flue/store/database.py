"""The little that the store needs from a database."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, Protocol, TypeVar

from flue.errors import FlueError

T = TypeVar("T")

Row = Sequence[Any]

PATIENCE_SECONDS = 60.0
"""How long a transaction may wait for the database."""


class Execute(Protocol):
    def __call__(self, statement: str, parameters: Mapping[str, Any] = ..., /) -> Sequence[Row]:
        """Run one portable statement, with `:named` parameters."""


class Database(Protocol):
    dialect: Literal["sqlite", "postgresql"]
    location: str
    """A path, or a URL without its password."""
    shared: bool
    """Whether it may hold an application's tables beside ours."""

    async def transact(self, work: Callable[[Execute], T], *, write: bool, lock: str | None = None) -> T:
        """Call `work` in one transaction, perhaps more than once and on another thread.

        If `lock` was taken and has since been lost, this fails. A cancel never hides a commit from the caller.
        """

    async def sync(self) -> None:
        """Make what has been committed survive a power cut."""

    async def scrub(self) -> None:
        """Clear what has been deleted out of the files, where a client can."""

    async def lock(self, name: str) -> bool:
        """Take a lock that dies with this process, if it is free. Not for a name that this object holds already."""

    async def unlock(self, name: str) -> None:
        """Give the lock up, if it is held."""

    async def close(self) -> None: ...


def unavailable(location: object, problem: str, remedy: str = "Mend that") -> FlueError:
    return FlueError("store_unavailable", f"the store {location} {problem}. {remedy}, or choose another with --db")


def damaged(location: object, how: object) -> FlueError:
    return unavailable(location, f"is damaged ({how})", "Restore it")


def overtaken(location: object) -> FlueError:
    return unavailable(location, "has been written by another run of this conversation", "Send the message again")
