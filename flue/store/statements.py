"""Running the store's statements on a SQLAlchemy connection."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

from sqlalchemy import Connection, text

from flue.store.database import Execute, Row

_parsed = lru_cache(256)(text)


def executor(connection: Connection) -> Execute:
    def execute(statement: str, parameters: Mapping[str, Any] = {}, /) -> Sequence[Row]:
        result = connection.execute(_parsed(statement), parameters)
        return result.all() if result.returns_rows else []

    return execute
