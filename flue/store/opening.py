"""Which store a run uses, and opening it."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from flue.errors import FlueError
from flue.project.config import Project
from flue.store.database import Database
from flue.store.schema import migrate
from flue.store.sqlite import SqliteDatabase
from flue.store.store import Store

if TYPE_CHECKING:
    from sqlalchemy import Engine

CACHE_FOLDER = ".flue_cache"
NO_STORE = ":memory:"


def locate_store(project: Project, db: "str | os.PathLike[str] | Engine | None" = None) -> "Path | str | Engine":
    """`db`, else FLUE_DB, else the config's, else the cache file. Only `db` is relative to the current folder."""
    setting: Any = db or os.environ.get("FLUE_DB", "").strip() or project.config.db
    if not setting:
        return cache_folder(project.root) / "run.db"
    if not isinstance(setting, str | os.PathLike) or setting == NO_STORE or "://" in str(setting):
        return setting  # type: ignore[no-any-return]
    return (Path.cwd() if db else project.root) / Path(setting).expanduser()


def cache_folder(root: Path) -> Path:
    """Made on first use: private, and ignored by git."""
    folder = root / CACHE_FOLDER
    try:
        if not (ignore := folder / ".gitignore").exists():
            folder.mkdir(mode=0o700, exist_ok=True)
            ignore.write_text("*\n")
    except OSError as error:
        message = f"the store {folder / 'run.db'} cannot be made: {error.strerror}. Choose another place with --db"
        raise FlueError("store_unavailable", message) from None
    return folder


@asynccontextmanager
async def open_store(project: Project, db: "str | os.PathLike[str] | Engine | None" = None) -> AsyncIterator[Store]:
    database = _connect(locate_store(project, db))
    try:
        await migrate(database)
        yield Store(database)
    finally:
        await database.close()


def _connect(place: "Path | str | Engine") -> Database:
    if place == NO_STORE:
        return SqliteDatabase(None)
    if isinstance(place, Path):
        return SqliteDatabase(place)
    raise FlueError("store_unavailable", "only SQLite files are supported")
