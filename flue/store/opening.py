"""Which store a run uses, and opening it."""

import os
import re
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from flue.errors import FlueError
from flue.project.config import CACHE_FOLDER, Project
from flue.store.database import Database, unavailable
from flue.store.schema import migrate
from flue.store.sqlite import MEMORY, SqliteDatabase
from flue.store.store import Store

if TYPE_CHECKING:
    from sqlalchemy import Engine

NO_STORE = MEMORY

_importing = threading.RLock()  # or a run on another thread could find the db entry half executed


class NoStore(FlueError):
    def __init__(self, location: object) -> None:
        super().__init__("store_unavailable", f"there is no store at {location} yet")


def locate_store(project: Project, db: "str | os.PathLike[str] | Engine | None" = None) -> "Path | str | Engine":
    """`db`, else FLUE_DB, else the config's, else the cache file. Only `db` is relative to the current folder.

    The answer is a SQLite file, a db entry, NO_STORE or an Engine. Nothing is made, imported or connected to.
    """
    setting = db or os.environ.get("FLUE_DB", "").strip() or project.config.db
    if not setting:
        return project.root / CACHE_FOLDER / "run.db"
    return _place(setting, Path.cwd() if db else project.root)


def cache_folder(root: Path) -> Path:
    """Made on first use: private, and ignored by git."""
    folder = root / CACHE_FOLDER
    try:
        # A stranger's checkout may come with a cache folder.
        if folder.is_symlink() or (folder.is_dir() and any(entry.is_symlink() for entry in folder.iterdir())):
            raise unavailable(
                folder / "run.db", "is behind a link, which could send writes anywhere", "Remove the link"
            )
        if not (ignore := folder / ".gitignore").exists() or not ignore.stat().st_size:  # as a full disk leaves it
            folder.mkdir(mode=0o700, exist_ok=True)
            ignore.write_text("*\n")
    except OSError as error:
        raise unavailable(folder / "run.db", f"cannot be made: {error.strerror}") from None
    return folder


@asynccontextmanager
async def open_store(
    project: Project, db: "str | os.PathLike[str] | Engine | None" = None, *, create: bool = True
) -> AsyncIterator[Store]:
    """Without `create`, a store that does not exist yet raises `NoStore`, and nothing is made."""
    place = locate_store(project, db)
    if isinstance(place, Path) and place.suffix == ".py":
        place = _place(_read_entry(place, project.root), project.root)
    if isinstance(place, Path):
        if not create and not os.path.lexists(place):
            raise NoStore(place)
        if create and place.parent == project.root / CACHE_FOLDER:
            cache_folder(project.root)
    database = _connect(place)
    try:
        if not await migrate(database, create=create):
            raise NoStore(database.location)
        yield Store(database)
    finally:
        await database.close()


def _place(setting: Any, base: Path) -> "Path | str | Engine":
    if isinstance(setting, str) and (setting := setting.strip()) == NO_STORE:
        return NO_STORE
    if isinstance(setting, str) and (plain := re.fullmatch(r"sqlite:///([^?%:]+)", setting)):
        setting = plain[1]  # importing SQLAlchemy to learn this would take longer than the run
    if isinstance(setting, os.PathLike) or (isinstance(setting, str) and "://" not in setting):
        return base / os.path.expanduser(setting)
    from flue.store.engines import place_of

    return place_of(setting, base)


def _read_entry(file: Path, root: Path) -> Any:
    from flue.project.loader import import_file

    if not file.is_file():
        raise FlueError("config_invalid", f"the db entry {file} does not exist; write it, or choose another with --db")
    with _importing:
        db = getattr(import_file(file, root, "config_invalid"), "db", None)
    if not db or not (isinstance(db, str | os.PathLike) or type(db).__module__.startswith("sqlalchemy.")):
        raise FlueError("config_invalid", f"the db entry {file} must set `db` to a URL or a SQLAlchemy Engine")
    return db


def _connect(place: "Path | str | Engine") -> Database:
    if isinstance(place, Path | str):
        return SqliteDatabase.at(place if isinstance(place, Path) else None)
    from flue.store.engines import connect

    return connect(place)
