import asyncio
import time
import uuid
from pathlib import Path
from urllib.parse import urlsplit

import pytest

import flue
from flue.project.config import Project
from flue.runtime import conversation
from flue.runtime.options import RunInput, RunOptions
from flue.store import postgres as backend
from flue.store import postgres_connection
from flue.store.opening import open_store
from tests.durability import abuse
from tests.durability.gate import let_go, start_holder, start_waiter
from tests.durability.stored import assert_one_outcome_each, outcomes, records
from tests.store.relay import Relay
from tests.support.command import finish, wait_until
from tests.support.databases import sql

SESSIONS = "FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'flue'"
LOCKS = """SELECT count(*) FROM pg_locks
    WHERE locktype = 'advisory' AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"""
HERE = Project(Path())


@pytest.fixture(params=["postgres", "pgbouncer"])
def url(request, project):
    project.env["FLUE_DB"] = request.getfixturevalue(request.param)
    return project.env["FLUE_DB"]


def run(store, id, during=lambda: None, message="hi"):
    agent = flue.agent(name="a")(lambda: flue.use_agent_start(during) and None)
    runner = flue.Runner(project=HERE)
    return runner.submit(agent, RunInput(message=message, id=id), RunOptions(model="flue/echo"), store=store)


def drop_connections(postgres):
    assert sql(postgres, f"SELECT pg_terminate_backend(pid, 5000) {SESSIONS}")


def test_the_password_is_shown_nowhere(project, postgres):
    good = project.flue("run", "agent.py", "-m", "hi", "--debug", "-d", "event-stream", "--db", postgres)
    bad = project.run("--debug", "--db", postgres + "_absent")
    assert (good.status, "does not exist" in bad.error("store_unavailable")) == (0, True)
    assert urlsplit(postgres).path in good.stderr
    assert urlsplit(postgres).password not in f"{good}{bad}{records(postgres)}"


def test_many_stores_may_make_the_tables_at_once(postgres):
    async def visit(number):
        async with open_store(HERE, postgres) as store:
            return (await run(store, f"c{number}")).outcome

    async def main():
        return await asyncio.gather(*map(visit, range(24)))

    sql(postgres, f"ALTER DATABASE {urlsplit(postgres).path[1:]} SET default_transaction_isolation = serializable")
    assert asyncio.run(main()) == ["completed"] * 24


def test_an_owner_that_lost_its_connection_writes_nothing(project, model, url, postgres):
    holder = start_holder(project, model)
    drop_connections(postgres)
    assert project.run("--id", "c").reply == "done"
    before = records(postgres)
    let_go(project)
    assert "lost its connection" in finish(holder).error("store_unavailable", "failed")
    assert records(postgres) == before
    assert outcomes(postgres) == ["submission_interrupted", "completed"]


def test_a_stale_owner_cannot_write_when_its_store_has_connected_again(url, postgres):
    async def main():
        async with open_store(HERE, url) as store:

            async def meanwhile():
                drop_connections(postgres)
                assert (await run(store, "other")).outcome == "completed"

            return await run(store, "c", meanwhile), len(records(postgres)), await run(store, "c")

    stale, stored, later = asyncio.run(main())
    assert (stale.error.type, stored, later.outcome) == ("store_unavailable", 1 + 3, "completed")
    assert_one_outcome_each(postgres)


def test_hundreds_of_runs_share_a_few_replaceable_connections(url, postgres):
    async def wave(store):
        together, most = asyncio.Barrier(200), []

        async def meet():
            if await together.wait() == 0:
                most.append((sql(postgres, f"SELECT count(*) {SESSIONS}"), sql(postgres, LOCKS)))
            await together.wait()

        async with asyncio.timeout(60):  # one failure would leave the rest at the barrier
            ends = await asyncio.gather(*(run(store, f"c{number}", meet) for number in range(200)))
        assert {end.outcome for end in ends} == {"completed"}
        assert most == [([(backend.MAX_CONNECTIONS,)], [(200,)])]

    async def main():
        async with open_store(HERE, url) as store:
            await wave(store)
            if url == postgres:  # a pooler keeps idle ones from us
                drop_connections(postgres)
            await wave(store)
            wait_until(lambda: sql(postgres, LOCKS) == [(0,)])

    asyncio.run(main())


def test_ownership_holds_behind_a_transaction_pooler(project, model, pgbouncer, postgres):
    project.env["FLUE_DB"] = pgbouncer
    abuse.crowd(project, model, None, 12)  # more than the pool has connections
    abuse.queue(project, model, None, 4)
    holder = start_holder(project, model)
    waiters = [start_waiter(project), start_waiter(project, "--db", postgres)]
    assert project.run("--id", "other").reply == "done"
    assert [waiter.poll() for waiter in waiters] == [None, None]
    holder.kill()
    assert [finish(waiter).status for waiter in waiters] == [0, 0]
    assert sql(postgres, LOCKS) == [(0,)]
    assert_one_outcome_each(postgres)


def test_an_owner_at_work_blocks_no_maintenance(project, model, url, postgres):
    start_holder(project, model)
    assert sql(postgres, f"SELECT count(backend_xmin), count(backend_xid) {SESSIONS}") == [(0, 0)]
    sql(postgres, "SET lock_timeout = '5s'; BEGIN; LOCK flue_records, flue_conversations, flue_submissions; COMMIT")


def test_a_long_tool_outlasts_the_servers_idle_limits(url, postgres, monkeypatch):
    monkeypatch.setattr(postgres_connection, "HEARTBEAT_SECONDS", 0.05)
    monkeypatch.setattr(postgres_connection, "SILENCE_SECONDS", 1)
    sql(postgres, f"ALTER DATABASE {urlsplit(postgres).path[1:]} SET idle_session_timeout = '1s'")

    async def main():
        async with open_store(HERE, url) as store:
            return await run(store, "c", lambda: time.sleep(1.5))

    assert asyncio.run(main()).outcome == "completed"


def test_the_server_is_told_to_notice_a_vanished_client(postgres):
    async def main():
        async with open_store(HERE, postgres) as store:
            return dict(await store.query("SELECT name, setting FROM pg_settings WHERE name LIKE 'tcp%'", {}))

    tcp = {name.rpartition("_")[2]: int(setting) for name, setting in asyncio.run(main()).items()}
    assert tcp["idle"] + tcp["count"] * tcp["interval"] == tcp["timeout"] / 1000 == 60


def test_a_client_that_vanishes_behind_a_pooler_loses_its_lock(pgbouncer, postgres, monkeypatch):
    monkeypatch.setattr(postgres_connection, "SILENCE_SECONDS", 1)

    async def main(relay):
        async with open_store(HERE, relay.url) as vanishing, open_store(HERE, postgres) as other:

            async def meanwhile():
                relay.open.clear()
                assert (await run(other, "c")).outcome == "completed"
                relay.open.set()

            return await run(vanishing, "c", meanwhile)

    with Relay(pgbouncer) as relay:
        assert asyncio.run(main(relay)).error.type == "store_unavailable"
    assert outcomes(postgres) == ["submission_interrupted", "completed"]


def test_a_silent_server_fails_only_the_run_under_way(postgres, monkeypatch):
    async def main(relay):
        async with open_store(HERE, relay.url) as store:
            with monkeypatch.context() as patch:

                def fall_silent():
                    patch.setattr(backend, "TIMEOUT_SECONDS", 0.2)
                    relay.open.clear()

                silent = await run(store, "c", fall_silent)
            relay.open.set()
            return silent, await run(store, "c")

    with Relay(postgres) as relay:
        silent, later = asyncio.run(main(relay))
    assert ("does not answer" in silent.error.message, later.outcome) == (True, "completed")
    assert outcomes(postgres) == ["submission_interrupted", "completed"]


@pytest.mark.parametrize("stop", ["signal", "timeout"])
def test_a_run_stops_though_the_server_is_silent(project, model, postgres, stop):
    with Relay(postgres) as relay:
        holder = start_holder(project, model, "--db", relay.url, *(["--timeout", "2"] if stop == "timeout" else []))
        relay.open.clear()
        if stop == "signal":
            holder.terminate()
        finish(holder, timeout=30).error("submission_aborted" if stop == "signal" else "submission_timeout")
    assert project.run("--id", "c", "--db", postgres).reply == "done"
    assert_one_outcome_each(postgres)


def test_a_cancel_at_any_moment_reports_the_outcome_that_is_stored(url, postgres, monkeypatch):
    # A stopped run gives up on a slow server, and then cannot know what was stored.
    monkeypatch.setattr(backend, "_GRACE_SECONDS", 30)
    monkeypatch.setattr(conversation, "_STOPPING_SECONDS", 30)

    async def main():
        async with open_store(HERE, url) as store:
            ends = []
            for number in range(150):
                task = asyncio.create_task(run(store, "c"))
                await asyncio.sleep(number % 50 / 5000)
                task.cancel()
                ends.append(await task)
            return [*ends, await run(store, "c")]

    told = [(end.submission_id, end.outcome) for end in asyncio.run(main()) if end.submission_id]
    assert told == sql(postgres, "SELECT id, outcome FROM flue_submissions ORDER BY seq")
    assert_one_outcome_each(postgres)


def run_all_at_once(db, count, while_all_wait=lambda: None):
    """Each run opens the store itself, and holds its conversation until all the others hold theirs."""
    together = asyncio.Barrier(count)

    async def meet():
        if await together.wait() == 0:
            while_all_wait()
        await together.wait()

    async def main():
        agent = flue.agent(name="a")(lambda: flue.use_agent_start(meet) and None)
        async with asyncio.timeout(60):
            await asyncio.gather(*(flue.arun(agent, "hi", db=db, model="flue/echo") for _ in range(count)))

    asyncio.run(main())


def test_runs_that_each_open_the_store_share_the_connections(in_project, postgres):
    sessions = []
    run_all_at_once(postgres, 200, lambda: sessions.extend(sql(postgres, f"SELECT count(*) {SESSIONS}")))
    assert (sessions, outcomes(postgres)) == ([(backend.MAX_CONNECTIONS,)], ["completed"] * 200)
    wait_until(lambda: sql(postgres, f"SELECT count(*) {SESSIONS}") == [(0,)])


def test_runs_queue_for_the_only_connection_that_the_server_allows(in_project, postgres):
    role = f"writer_{uuid.uuid4().hex}"
    sql(postgres, f"CREATE ROLE {role} LOGIN PASSWORD 'limited-role' CONNECTION LIMIT 1")
    try:
        sql(postgres, f"GRANT ALL ON SCHEMA public TO {role}")
        run_all_at_once(f"postgresql://{role}:limited-role@{postgres.rpartition('@')[2]}", 20)
        assert outcomes(postgres) == ["completed"] * 20
    finally:
        sql(postgres, f"DROP OWNED BY {role}; DROP ROLE {role}")
