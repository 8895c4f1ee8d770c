import asyncio
import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
import sqlalchemy

import flue
from flue.project.config import Project
from flue.store.opening import open_store
from tests.durability import abuse
from tests.durability.gate import let_go, start_holder, start_waiter
from tests.durability.stored import outcomes, records
from tests.support.command import finish


@flue.agent
def parrot():
    flue.use_model("flue/echo")


def test_a_parallel_first_start_fails_nobody(project, model, store):
    abuse.crowd(project, model, None, 6)
    assert outcomes(store) == ["completed"] * 6


def test_runs_on_one_id_take_turns(project, model, store):
    abuse.queue(project, model, None, 4)


def test_of_racing_new_runs_one_wins(project, model, store):
    abuse.race(project, model, None, 4)
    assert outcomes(store) == ["completed"]


def test_a_held_conversation_makes_only_its_own_runs_wait(project, model, store):
    holder = start_holder(project, model)
    assert project.run("--id", "C").reply == "done"
    impatient = project.run("--id", "c", "--timeout", "0.1")
    assert "0.1 s" in impatient.error("conversation_busy", "error")
    assert "wait" in impatient.stderr
    stopped, waiter = start_waiter(project), start_waiter(project)
    stopped.terminate()
    assert finish(stopped).status == 130
    let_go(project)
    assert (finish(holder).reply, finish(waiter).status) == ("done", 0)
    assert model.said("user") == ["first", "second"]


def test_a_dead_owner_holds_nothing_even_if_its_forked_child_lives(project, model, store):
    holder = start_holder(project, model, fork=True)
    try:
        waiter = start_waiter(project, "--timeout", "20")
        holder.kill()
        assert finish(waiter).status == 0
    finally:
        let_go(project)
    assert outcomes(store) == ["submission_interrupted", "completed"]


def test_a_path_a_link_a_url_and_an_engine_share_one_lock(project, model):
    holder = start_holder(project, model, "--db", "x.db")
    (project.root / "link.db").symlink_to("x.db")
    project.write("entry.py", "import sqlalchemy\ndb = sqlalchemy.create_engine('sqlite:///x.db')")
    waiters = [start_waiter(project, "--db", name) for name in ("link.db", "sqlite:///x.db", "entry.py")]
    let_go(project)
    assert [finish(process).status for process in (holder, *waiters)] == [0] * 4
    assert model.said("user") == ["first", "second", "second", "second"]


def test_an_owner_whose_lock_file_was_removed_cannot_write_over_the_next(project, model):
    holder = start_holder(project, model, "--db", "x.db")
    shutil.rmtree(project.root / "x.db-locks")
    assert project.run("--id", "c", "--db", "x.db").reply == "done"
    before = records(project.root / "x.db")
    let_go(project)
    assert "another run" in finish(holder).error("store_unavailable", "failed")
    assert records(project.root / "x.db") == before


def test_runs_that_share_a_store_keep_their_order_when_some_give_up(tmp_path, db):
    order, waited = [], []

    async def visit(store, number, patience=30):
        async with store.own("agent", "c", patience, lambda: waited.append(number)):
            order.append(number)
            await asyncio.sleep(0.02 if number == 0 else 0)
            order.append(number)

    async def main():
        async with open_store(Project(tmp_path), db) as store:
            visits = [asyncio.create_task(visit(store, number, 0 if number == 2 else 30)) for number in range(6)]
            await asyncio.sleep(0)
            visits[4].cancel()
            return await asyncio.gather(*visits, return_exceptions=True)

    ends = asyncio.run(main())
    assert (order, waited) == ([0, 0, 1, 1, 3, 3, 5, 5], [1, 2, 3, 4, 5])
    assert ends[2].type == "conversation_busy"


def test_an_owner_that_is_cancelled_while_it_takes_the_lock_leaves_it_free(tmp_path, db):
    async def visit(store):
        async with store.own("agent", "c", 5, lambda: None):
            await asyncio.sleep(0)

    async def main():
        async with open_store(Project(tmp_path), db) as one, open_store(Project(tmp_path), db) as other:
            for steps in range(8):
                task = asyncio.create_task(visit(one))
                for _ in range(steps):
                    await asyncio.sleep(0)
                task.cancel()
                await asyncio.wait([task])
                await visit(other)

    asyncio.run(main())


def test_threads_wait_for_a_db_entry_that_another_is_importing(in_project):
    db = in_project.write("slow_entry.py", "import time; time.sleep(0.3); db = 'shared.db'")
    with ThreadPoolExecutor(3) as threads:
        results = list(threads.map(lambda message: flue.run(parrot, message, id="c", db=db), "abc"))
    assert sorted(result.created for result in results) == [False, False, True]


def test_runs_in_threads_of_one_process_take_turns(in_project, db):
    async def main():
        runs = (asyncio.to_thread(flue.run, parrot, f"m{number}", id="c", db=db) for number in range(6))
        return await asyncio.gather(*runs)

    results = asyncio.run(main())
    assert [result.message for result in results] == [f"m{number}" for number in range(6)]
    assert sum(result.created for result in results) == 1


def test_an_engine_in_memory_serves_runs_of_one_conversation_in_turn(in_project):
    engine = sqlalchemy.create_engine("sqlite://")

    @flue.agent
    def slow():
        flue.use_model("flue/echo")
        flue.use_agent_start(lambda: asyncio.sleep(0.01))

    async def main():
        return await asyncio.gather(*(flue.arun(slow, "hi", id="c", db=engine) for _ in range(3)))

    assert [result.created for result in asyncio.run(main())] == [True, False, False]


def test_the_event_loop_runs_while_another_writer_has_the_file(in_project):
    flue.run(parrot, "hi", db="x.db")

    async def main():
        with closing(sqlite3.connect("x.db", isolation_level=None)) as other:
            other.execute("BEGIN IMMEDIATE")
            patient, hasty = (asyncio.create_task(flue.arun(parrot, "again", db="x.db")) for _ in range(2))
            await asyncio.sleep(0.1)
            hasty.cancel()
            with pytest.raises(asyncio.CancelledError):
                await hasty
            assert not patient.done()
        return await patient

    assert asyncio.run(main()).message == "again"
    assert outcomes("x.db") == ["completed"] * 2
