"""Stores that are named by a URL or given as an Engine."""

import re
from contextlib import AsyncExitStack, suppress
from pathlib import Path

from sqlalchemy import URL, Engine, create_engine, make_url
from sqlalchemy.exc import SQLAlchemyError

from flue._util import redaction
from flue.store.database import Database, unavailable
from flue.store.postgres import PostgresDatabase
from flue.store.sqlite import MEMORY
from flue.store.sqlite_engine import SqliteEngineDatabase

# So that a server that has gone is noticed in about a minute. The URL's own values win.
_LIBPQ_DEFAULTS = {
    "connect_timeout": "10",
    "keepalives_idle": "30",
    "keepalives_interval": "10",
    "keepalives_count": "3",
    "client_encoding": "utf8",
    "fallback_application_name": "flue",
}
# Hosting services add these options to their URLs for other languages' clients, and libpq refuses them.
_NOT_FOR_LIBPQ = ("pgbouncer", "supa", "connection_limit", "pool_timeout")


def place_of(given: str | URL | Engine, base: Path) -> Path | str | URL | Engine:
    """A plain SQLite URL becomes its file, relative to `base`. Any other is put into the form that SQLAlchemy needs."""
    if isinstance(given, Engine):
        return given
    if not isinstance(given, str | URL):
        raise unavailable(f"given as {type(given).__name__}", "is not a path, a URL or an Engine", "Give one of those")
    url = _parsed(given)
    backend, _, driver = url.drivername.lower().partition("+")
    if backend == "sqlite":
        if url.host:
            raise unavailable(_shown(url), "names a host", "Write sqlite:///relative.db or sqlite:////absolute.db")
        if not url.database or url.database == MEMORY:
            return MEMORY
        if "uri" not in url.query:
            return base / Path(url.database).expanduser()
        return url.set(drivername="sqlite")
    if backend not in ("postgres", "postgresql"):
        raise unavailable(_shown(url), "is neither SQLite nor PostgreSQL", "Use one of those")
    url = url.set(drivername=f"postgresql+{driver if driver == 'psycopg2' else 'psycopg'}")
    return url.set(query={**_LIBPQ_DEFAULTS, **url.query}).difference_update_query(_NOT_FOR_LIBPQ)


async def connect(stack: AsyncExitStack, place: URL | Engine) -> Database:
    url = place.url if isinstance(place, Engine) else place
    for secret in (url.password, *url.normalized_query.get("password", ())):
        if secret:
            redaction.register(secret)
    if isinstance(place, Engine):
        _check_supported(place)
    database: Database
    try:
        if url.get_backend_name() == "sqlite":
            if isinstance(place, URL):
                place = create_engine(place)
                stack.callback(place.dispose)
            database = await SqliteEngineDatabase.open(place)
        else:
            database = PostgresDatabase(place, _shown(url))
    except ImportError as error:
        remedy = 'Install the extra `postgres` (pip install ".[postgres]" in a clone of flue)'
        raise unavailable(_shown(url), f"needs the driver {error.name or 'psycopg'}", remedy) from None
    except (SQLAlchemyError, ValueError) as error:
        raise unavailable(_shown(url), f"cannot be used: {error}") from None
    stack.push_async_callback(database.close)
    return database


def _check_supported(engine: Engine) -> None:
    kind = f"{engine.name}+{engine.driver}"
    if engine.dialect.is_async or kind not in ("sqlite+pysqlite", "postgresql+psycopg", "postgresql+psycopg2"):
        problem = f"is an {'asynchronous ' if engine.dialect.is_async else ''}Engine for {kind}"
        remedy = "Use a synchronous Engine for sqlite, postgresql+psycopg or postgresql+psycopg2"
        raise unavailable(_shown(engine.url), problem, remedy)


def _parsed(url: str | URL) -> URL:
    """Parse a URL. An `@` in the password is escaped first, or its rest would be shown and looked up as the host."""
    with suppress(SQLAlchemyError, ValueError):
        if isinstance(url, URL) or url.startswith("sqlite"):
            return make_url(url)
        escaped = re.sub(r"@(?=[^?]*@)", "%40", url)
        if escaped.count("@") <= 1:
            return make_url(escaped)
    remedy = "Write it as postgresql://USER:PASSWORD@HOST:PORT/NAME, with the password percent-encoded"
    raise unavailable("URL", "cannot be parsed", remedy)


def _shown(url: URL) -> str:
    """The URL without its password, and without those options that could hold a secret."""
    backend = url.drivername.partition("+")[0]
    query = {name: value for name, value in url.query.items() if name in ("host", "port", "dbname", "service")}
    return URL.create(backend, url.username, None, url.host, url.port, url.database, query).render_as_string()
