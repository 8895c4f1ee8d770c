"""Stores that are named by a URL or given as an Engine."""

import re
from contextlib import suppress
from pathlib import Path

from sqlalchemy import URL, Engine, NullPool, create_engine, make_url
from sqlalchemy.exc import SQLAlchemyError

from flue._util import redaction
from flue.store.database import Database, unavailable
from flue.store.sqlite import MEMORY, SqliteDatabase

# So that a server that has gone is noticed in about a minute. The URL's own values win.
_LIBPQ_DEFAULTS = {
    "connect_timeout": "10",
    "keepalives_idle": "30",
    "keepalives_interval": "10",
    "keepalives_count": "3",
    "client_encoding": "utf8",
    "fallback_application_name": "flue",
}
# Hosts print these for other languages' clients, and libpq refuses them.
_NOT_FOR_LIBPQ = ("pgbouncer", "supa", "connection_limit", "pool_timeout")


def place_of(given: str | URL | Engine, base: Path) -> Path | str | Engine:
    """A plain SQLite URL is its file, relative to `base`. Any other becomes an Engine, which has not connected yet."""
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
        url = url.set(drivername="sqlite")
    elif backend in ("postgres", "postgresql"):
        url = url.set(drivername=f"postgresql+{driver if driver == 'psycopg2' else 'psycopg'}")
        url = url.set(query={**_LIBPQ_DEFAULTS, **url.query}).difference_update_query(_NOT_FOR_LIBPQ)
    else:
        raise unavailable(_shown(url), "is neither SQLite nor PostgreSQL", "Use one of those")
    try:
        return create_engine(url, poolclass=NullPool)
    except ImportError as error:
        remedy = 'Install the extra `postgres` (pip install ".[postgres]" in a clone of flue)'
        raise unavailable(_shown(url), f"needs the driver {error.name or 'psycopg'}", remedy) from None
    except (SQLAlchemyError, ValueError) as error:
        raise unavailable(_shown(url), f"cannot be used: {error}") from None


def connect(engine: Engine) -> Database:
    url = engine.url
    for secret in (url.password, *url.normalized_query.get("password", ())):
        if secret:
            redaction.register(secret)
    if (engine.name, engine.driver) == ("sqlite", "pysqlite"):
        return SqliteDatabase.of(engine)
    if engine.name != "postgresql" or engine.driver not in ("psycopg", "psycopg2") or engine.dialect.is_async:
        problem = f"is an {'asynchronous ' * engine.dialect.is_async}Engine for {engine.name}+{engine.driver}"
        raise unavailable(_shown(url), problem, "Use a synchronous one for sqlite, postgresql+psycopg or +psycopg2")
    from flue.store.postgres import PostgresDatabase

    return PostgresDatabase(engine, _shown(url))


def _parsed(url: str | URL) -> URL:
    """Part of a password with a bare `@` must not be taken for the host, which is shown and looked up."""
    with suppress(SQLAlchemyError, ValueError):
        if isinstance(url, URL) or url.startswith("sqlite"):
            return make_url(url)
        if (url := re.sub(r"@(?=[^?]*@)", "%40", url)).count("@") <= 1:
            return make_url(url)
    remedy = "Write it as postgresql://USER:PASSWORD@HOST:PORT/NAME, with the password percent-encoded"
    raise unavailable("URL", "cannot be parsed", remedy)


def _shown(url: URL) -> str:
    """Without the password, and without the options, among which there may be another."""
    backend = url.drivername.partition("+")[0]
    query = {name: value for name, value in url.query.items() if name in ("host", "port", "dbname", "service")}
    return URL.create(backend, url.username, None, url.host, url.port, url.database, query).render_as_string()
