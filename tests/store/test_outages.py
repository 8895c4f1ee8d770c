"""A store with `outage_patience` waits for a PostgreSQL server that is down."""

import asyncio
import threading
import time
from contextlib import asynccontextmanager
from pathlib import Path
from urllib.parse import urlsplit

import pytest

import flue
from flue.events import Submitted, Withdrawn
from flue.project.config import Project
from flue.store.database import Outage
from flue.store.opening import open_store
from flue.store.store import Conversation, Submission
from tests.durability.stored import outcomes, records
from tests.support.databases import server_url, sql
from tests.support.model import say


def set_down(url, down):
    name = urlsplit(url).path[1:]
    server = server_url("FLUE_TEST_POSTGRES")
    sql(server, f"ALTER DATABASE {name} ALLOW_CONNECTIONS {not down}")
    if down:
        sql(server, f"SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE datname = '{name}'")


def go_down_briefly(url):
    set_down(url, True)
    asyncio.get_running_loop().call_later(0.3, set_down, url, False)


@asynccontextmanager
async def owned_conversation(url):
    async with open_store(Project(Path()), url) as store, store.own("agent", "c", 5, lambda: None):
        store.outage_patience = 30
        conversation = Conversation("inst", "c", "agent")
        await store.admit(conversation, Submission("sub", "model"), Submitted("sub"))
        yield store, conversation


def test_a_run_that_has_not_begun_waits(postgres):
    notes = []

    async def main():
        async with open_store(Project(Path()), postgres) as store:
            store.outage_patience = 30
            store.on_outage = notes.append
            go_down_briefly(postgres)
            async with store.own("agent", "c", 0, lambda: None):
                return await store.find("agent", "c")

    assert asyncio.run(main()) is None
    assert ["waiting up to 30 s" in note for note in notes] == [True]


def test_a_run_under_way_goes_on_with_its_lock(postgres):
    async def main():
        async with owned_conversation(postgres) as (store, conversation):
            go_down_briefly(postgres)
            await store.append(conversation, Withdrawn())
            return await store.query("SELECT 1 FROM pg_locks WHERE pid = pg_backend_pid() AND objsubid = 1", {})

    assert asyncio.run(main()) == [(1,)]
    assert [record["type"] for record in records(postgres)] == ["submitted", "withdrawn"]


def test_a_commit_whose_answer_was_lost_is_not_repeated(postgres, monkeypatch):
    async def main():
        async with owned_conversation(postgres) as (store, conversation):
            transact = store.database.transact

            async def lose_the_answer(*args, **kwargs):
                monkeypatch.undo()
                await transact(*args, **kwargs)
                raise Outage(store.location, "lost its connection", "Wait")

            monkeypatch.setattr(store.database, "transact", lose_the_answer)
            await store.append(conversation, Withdrawn())
            return conversation.length

    assert asyncio.run(main()) == len(records(postgres)) == 2


@pytest.mark.parametrize(
    ("change", "problem"),
    [("INSERT INTO flue_records VALUES ('inst', 1, '{}')", "another run"), ("DELETE FROM flue_records", "no longer")],
)
def test_a_run_fails_if_its_conversation_changed_during_the_outage(postgres, change, problem):
    async def main():
        async with owned_conversation(postgres) as (store, conversation):
            sql(postgres, change)
            go_down_briefly(postgres)
            await store.append(conversation, Withdrawn())

    with pytest.raises(flue.FlueError, match=problem):
        asyncio.run(main())


def test_a_server_that_stays_down_is_waited_for_once(postgres):
    async def main():
        async with open_store(Project(Path()), postgres) as store:
            store.outage_patience = 0.5
            set_down(postgres, True)
            began = time.monotonic()
            for _ in range(40):
                with pytest.raises(flue.FlueError, match="not currently accepting connections"):
                    await store.find("agent", "c")
            return time.monotonic() - began

    assert 0.5 <= asyncio.run(main()) < 15


def test_a_batch_outlasts_an_outage(project, model, postgres):
    def answer(request):
        if request["messages"][-1]["content"] == "3":
            set_down(postgres, True)
            threading.Timer(1, set_down, (postgres, False)).start()
        return say("done")

    model.script(answer)
    lines = project.write("lines.jsonl", "".join(f'{{"message": "{number}"}}\n' for number in range(12)))
    batch = project.flue("batch", "agent.py", "--input", lines, "--concurrency", "3", "--db", postgres)
    assert (batch.status, len(model.requests), outcomes(postgres)) == (0, 12, ["completed"] * 12)
    assert "waiting up to" in batch.stderr
