"""Fresh stores of each kind. `.ci/services/postgres.sh` starts the servers."""

import os
import sqlite3
import uuid
from contextlib import closing, contextmanager
from urllib.parse import urlsplit

import pytest

# Read now, because tests replace the environment.
_SERVERS = {variable: os.environ.get(variable) for variable in ("FLUE_TEST_POSTGRES", "FLUE_TEST_PGBOUNCER")}


def server_url(variable):
    if not (url := _SERVERS[variable]):
        pytest.skip(f"{variable} is not set; .ci/services/postgres.sh starts the server")
    return url


def sql(db, statement):
    """The rows of one statement, run on a SQLite file or at a PostgreSQL URL."""
    if "://" in str(db):
        import psycopg

        connection = psycopg.connect(db, autocommit=True)
    else:
        connection = sqlite3.connect(db, isolation_level=None, timeout=30)
    with closing(connection):
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else []


@contextmanager
def fresh_database(server):
    name = f"flue_{uuid.uuid4().hex}"
    sql(server, f"CREATE DATABASE {name}")
    try:
        yield urlsplit(server)._replace(path=f"/{name}").geturl()
    finally:
        sql(server, f"DROP DATABASE {name} WITH (FORCE)")


def behind(pooler, url):
    return urlsplit(pooler)._replace(path=urlsplit(url).path).geturl()


@pytest.fixture
def postgres():
    """The URL of an empty database."""
    with fresh_database(server_url("FLUE_TEST_POSTGRES")) as url:
        yield url


@pytest.fixture
def pgbouncer(postgres):
    """The URL of that database behind a pooler in transaction mode."""
    return behind(server_url("FLUE_TEST_PGBOUNCER"), postgres)


@pytest.fixture(params=["file", "engine", "postgres"])
def db(request, tmp_path):
    """Text for `--db` or `db=`: a SQLite file, a db entry with an Engine for that file, or a PostgreSQL URL."""
    file = tmp_path / "store.db"
    if request.param == "file":
        return str(file)
    if request.param == "engine":
        entry = tmp_path / "store_entry.py"
        entry.write_text(f"import sqlalchemy\n\ndb = sqlalchemy.create_engine({f'sqlite:///{file}'!r})\n")
        return str(entry)
    return request.getfixturevalue(request.param)
