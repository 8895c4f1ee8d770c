"""Which store a run uses, and opening it."""

import os
import re
import threading
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from flue.errors import FlueError, option
from flue.project.config import CACHE_FOLDER, Project
from flue.store.database import Database, unavailable
from flue.store.schema import migrate
from flue.store.sqlite import MEMORY, MemoryDatabase, SqliteDatabase, reporting_errors
from flue.store.store import Store

if TYPE_CHECKING:
    from sqlalchemy import URL, Engine

    Place = Path | str | URL | Engine

NO_STORE = MEMORY

_importing = threading.RLock()  # or a run on another thread could find the db entry half executed


class NoStore(FlueError):
    def __init__(self, location: object) -> None:
        super().__init__("store_unavailable", f"there is no store at {location} yet")


def locate_store(project: Project, db: "str | os.PathLike[str] | Engine | None" = None) -> "Place":
    """The store named by `db`, else FLUE_DB, else the config, else the file in the project's cache folder.

    The answer is a SQLite file, a db entry, NO_STORE, a URL or an Engine. Nothing is made, imported or connected to.
    A path in `db` is relative to the current folder, and any other to the project's root.
    """
    setting = db or os.environ.get("FLUE_DB", "").strip() or project.config.db
    if not setting:
        return project.root / CACHE_FOLDER / "run.db"
    return _place(setting, Path.cwd() if db else project.root)


def cache_folder(root: Path) -> Path:
    """The project's cache folder, which is made on first use. Only its owner can read it, and git ignores it."""
    folder = root / CACHE_FOLDER
    try:
        # A stranger's checkout may come with a cache folder.
        if folder.is_symlink() or (folder.is_dir() and any(entry.is_symlink() for entry in folder.iterdir())):
            raise unavailable(
                folder / "run.db", "is behind a link, which could send writes anywhere", "Remove the link"
            )
        ignore = folder / ".gitignore"
        if not ignore.exists() or not ignore.stat().st_size:  # a full disk leaves it empty
            folder.mkdir(mode=0o700, exist_ok=True)
            ignore.write_text("*\n")
    except OSError as error:
        raise unavailable(folder / "run.db", f"cannot be made: {error.strerror}") from None
    return folder


@asynccontextmanager
async def open_store(
    project: Project, db: "str | os.PathLike[str] | Engine | None" = None, *, create: bool = True, write: bool = True
) -> AsyncIterator[Store]:
    """Without `create`, a store that does not exist yet raises `NoStore`, and nothing is made.

    A caller that will not `write` can also open a SQLite file that this user may only read.
    """
    async with AsyncExitStack() as stack:
        yield await enter_store(stack, project, db, create=create, write=write)


async def enter_store(
    stack: AsyncExitStack,
    project: Project,
    db: "str | os.PathLike[str] | Engine | None" = None,
    *,
    create: bool = True,
    write: bool = True,
) -> Store:
    """`open_store`, for a store that may outlive its event loop. `asyncio.run` closes async generators at its end."""
    place = locate_store(project, db)
    if isinstance(place, Path) and place.suffix == ".py":
        place = _place(_read_entry(place, project.root), project.root)
    if isinstance(place, Path):
        if not create and not _exists(place):
            raise NoStore(place)
        if create and place.parent == project.root / CACHE_FOLDER:
            cache_folder(project.root)
    database = await _connect(stack, place, write=write)
    if not await migrate(database, create=create):
        raise NoStore(database.location)
    return Store(database)


def _place(setting: Any, base: Path) -> "Place":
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
        remedy = f"write it, or choose another store with {option('db')}"
        raise FlueError("config_invalid", f"the db entry {file} does not exist; {remedy}")
    with _importing:
        db = getattr(import_file(file, root, "config_invalid"), "db", None)
    if not db or not (isinstance(db, str | os.PathLike) or type(db).__module__.startswith("sqlalchemy.")):
        raise FlueError("config_invalid", f"the db entry {file} must set `db` to a URL or a SQLAlchemy Engine")
    return db


def _exists(file: Path) -> bool:
    """Unlike `os.path.lexists`, this does not call a file absent because its folder cannot be read."""
    with reporting_errors(file):
        try:
            file.lstat()
        except (FileNotFoundError, NotADirectoryError, ValueError):
            return False
    return True


async def _connect(stack: AsyncExitStack, place: "Place", *, write: bool) -> Database:
    if isinstance(place, str):
        return _closed_by(stack, MemoryDatabase())
    if not isinstance(place, Path):
        from flue.store.engines import connect

        return await connect(stack, place)
    if not write and _is_read_only(place):
        from flue.store.sqlite_snapshot import open_snapshot

        return await stack.enter_async_context(open_snapshot(place))
    return _closed_by(stack, SqliteDatabase(place))


def _is_read_only(file: Path) -> bool:
    """Whether this user may not write to the file, or to something beside it that reading it would change."""
    real = os.path.realpath(file)
    needed = [os.path.dirname(real), *(real + suffix for suffix in ("", "-wal", "-shm", "-locks"))]
    return os.path.isfile(real) and any(os.path.exists(path) and not os.access(path, os.W_OK) for path in needed)


def _closed_by(stack: AsyncExitStack, database: Database) -> Database:
    stack.push_async_callback(database.close)
    return database
