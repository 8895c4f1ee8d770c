"""The little that the store needs from a database."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol, TypeVar

T = TypeVar("T")

Row = Sequence[Any]


class Execute(Protocol):
    def __call__(self, statement: str, parameters: Mapping[str, Any] = ..., /) -> Sequence[Row]:
        """Run one portable statement, with `:named` parameters."""


class Database(Protocol):
    location: str
    """A path, or a URL without its password."""

    async def transact(self, work: Callable[[Execute], T], *, write: bool) -> T:
        """Call `work` in one transaction, perhaps more than once. A cancel never hides a commit from the caller."""

    async def lock(self, name: str) -> bool:
        """Take a lock that dies with this process, if it is free."""

    async def unlock(self, name: str) -> None: ...

    async def close(self) -> None: ...
