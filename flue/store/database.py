"""What the store needs from a database, and the errors that all databases share."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, Protocol, TypeVar

from flue.errors import FlueError, option

T = TypeVar("T")

Row = Sequence[Any]

TIMEOUT_SECONDS = 60.0
"""How long a transaction may wait for the database."""


class Execute(Protocol):
    def __call__(self, statement: str, parameters: Mapping[str, Any] = ..., /) -> Sequence[Row]:
        """Run one portable statement, with `:named` parameters."""


class Database(Protocol):
    """One event loop uses a database at a time, but any thread may run that loop."""

    dialect: Literal["sqlite", "postgresql"]
    location: str
    """A path, or a URL without its password."""
    shared: bool
    """Whether it may hold an application's tables beside ours."""

    async def transact(self, work: Callable[[Execute], T], *, write: bool, lock: str | None = None) -> T:
        """Call `work` in one transaction, perhaps more than once and on another thread.

        This fails if `lock` was taken and has since been lost. If the caller is cancelled during a commit, the call
        still returns, and the cancellation is raised at the next await.
        """

    async def sync(self) -> None:
        """Make what has been committed survive a power cut. Fails if the store was deleted or replaced."""

    async def scrub(self) -> None:
        """Clear deleted rows out of the database's files, where a client can."""

    async def lock(self, name: str) -> bool:
        """Take a lock that ends with this process, and say whether it was free.

        Do not ask again for a lock that this object holds, except to get it back after an `Outage`.
        """

    async def unlock(self, name: str) -> None:
        """Release the lock, if it is held."""

    async def close(self) -> None: ...


class Outage(FlueError):
    """The database server cannot be reached, or has dropped the connection. A later attempt may work."""

    def __init__(self, location: object, problem: str, remedy: str) -> None:
        error = unavailable(location, problem, remedy)
        super().__init__(error.type, error.message)


def unavailable(location: object, problem: str, remedy: str = "Fix that") -> FlueError:
    message = f"the store {location} {problem}. {remedy}, or choose another store with {option('db')}"
    return FlueError("store_unavailable", message)


def damaged(location: object, how: object) -> FlueError:
    return unavailable(location, f"is damaged ({how})", "Restore it from a backup")


def write_conflict(location: object) -> FlueError:
    return unavailable(location, "has been written by another run of this conversation", "Send the message again")
