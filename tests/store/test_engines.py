"""An application's Engine, and one store that is used from several threads."""

import asyncio
import sqlite3
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack
from pathlib import Path

import pytest
import sqlalchemy

import flue
from flue.project.config import Project
from flue.store.opening import NO_STORE, open_store
from tests.durability.stored import outcomes


@pytest.fixture(params=["sqlite", "postgres"])
def url(request, in_project):
    if request.param == "sqlite":
        return "sqlite:///app.db"
    return request.getfixturevalue("postgres").replace("postgresql:", "postgresql+psycopg:")


def run(engine, during=lambda: None):
    agent = flue.agent(name="a")(lambda: flue.use_agent_start(during) and None)
    return flue.run(agent, "hi", db=engine, model="flue/echo")


def test_runs_borrow_the_engines_connections_for_its_transactions(url):
    engine = sqlalchemy.create_engine(url)
    seen = Counter()
    for name in ("connect", "commit", "before_cursor_execute"):
        sqlalchemy.event.listen(engine, name, lambda *_, name=name: seen.update([name]))
    for _ in range(3):
        run(engine)
    assert (seen["connect"], engine.pool.checkedout()) == (1, 0)
    assert seen["before_cursor_execute"] > seen["commit"] > 9
    engine.dispose()


def test_a_tool_can_use_a_pool_of_one_connection(url):
    engine = sqlalchemy.create_engine(url, pool_size=1, max_overflow=0, pool_timeout=5)

    def count_runs():
        with engine.connect() as connection:
            assert connection.exec_driver_sql("SELECT count(*) FROM flue_submissions").scalar() == 1

    assert run(engine, count_runs).outcome == "completed"
    engine.dispose()


def test_a_pooled_postgres_connection_keeps_neither_settings_nor_locks(in_project, postgres):
    engine = sqlalchemy.create_engine(postgres.replace("postgresql:", "postgresql+psycopg:"))
    state = """SELECT pg_backend_pid(), current_setting('tcp_keepalives_idle'), current_setting('tcp_user_timeout'),
        (SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid())"""
    with engine.connect() as connection:
        before = connection.exec_driver_sql(state).one()
    run(engine)
    with engine.connect() as connection:
        assert connection.exec_driver_sql(state).one() == before
    engine.dispose()


@pytest.mark.parametrize(
    "options",
    [
        {"poolclass": sqlalchemy.NullPool},
        {"poolclass": sqlalchemy.StaticPool},
        {"isolation_level": "AUTOCOMMIT"},
        {"connect_args": {"autocommit": True}},
        {"connect_args": {"autocommit": False}},
    ],
    ids=str,
)
def test_a_sqlite_engine_works_however_it_is_set_up(in_project, options):
    if "connect_args" in options and not hasattr(sqlite3.Connection, "autocommit"):
        pytest.skip("sqlite3 has autocommit from Python 3.12")
    engine = sqlalchemy.create_engine("sqlite:///app.db", **options)
    run(engine)
    run(engine)
    assert outcomes("app.db") == ["completed"] * 2
    engine.dispose()


def test_a_sqlite_engine_may_send_its_own_begin(in_project):
    engine = sqlalchemy.create_engine("sqlite:///app.db", connect_args={"isolation_level": None})
    sqlalchemy.event.listen(engine, "begin", lambda connection: connection.exec_driver_sql("BEGIN"))
    run(engine)
    assert outcomes("app.db") == ["completed"]
    engine.dispose()


def test_a_sqlite_uri_names_a_store(in_project):
    run("sqlite:///file:app.db?mode=rwc&uri=true")
    assert outcomes("app.db") == ["completed"]


def use_from_three_threads(db):
    loop = asyncio.new_event_loop()
    stack = AsyncExitStack()

    def on_a_new_thread(work):
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(loop.run_until_complete, work).result()

    store = loop.run_until_complete(stack.enter_async_context(open_store(Project(Path()), db)))
    on_a_new_thread(store.save_batch_binding("agent", "key", "digest"))
    source = on_a_new_thread(store.batch_binding("agent", "key"))
    on_a_new_thread(stack.aclose())
    loop.close()
    return source


def test_a_store_is_not_bound_to_a_thread(in_project, db):
    assert use_from_three_threads(db) == "digest"


def test_a_store_in_memory_is_not_bound_to_a_thread(in_project):
    assert use_from_three_threads(NO_STORE) == "digest"
