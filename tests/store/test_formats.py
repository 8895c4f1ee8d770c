"""Every release opens the stores of every earlier one."""

import asyncio
import sqlite3
from contextlib import closing
from pathlib import Path
from typing import get_args

import pytest

import flue
from flue.events import Record
from flue.project.config import Project
from flue.store import schema
from flue.store.opening import open_store
from tests.durability.formats.make import AGENT, HERE, LATER_AGENTS, run_later
from tests.durability.stored import records
from tests.support.databases import sql

FORMATS = sorted(int(file.stem.removeprefix("format-")) for file in HERE.glob("format-*.sql"))


def load(version, store):
    script = (HERE / f"format-{version}.sql").read_text(encoding="utf-8")
    if isinstance(store, str):
        sql(store, script)
        return
    store.parent.mkdir(exist_ok=True)
    with closing(sqlite3.connect(store)) as connection:
        connection.executescript(script)


@pytest.mark.parametrize("version", FORMATS)
def test_the_conversations_of_a_stored_format_go_on(project, model, store, version):
    load(version, store)
    project.agent(AGENT)
    repeated = project.run("--id", "plain", "--key", "k", "--data", '{"issue": 7}', message="Take a note.")
    assert (repeated.reply, repeated.envelope["data"], model.requests) == ("Helped.", {"report": ["started"]}, [])

    assert project.run("--id", "plain").reply == "done"
    assert (model.said("system"), model.said("tool")) == (
        ["{'issue': 7} ['café', 'thé']"],
        ["noted", "noted", "Helped."],
    )

    assert project.run("--id", "compacted").reply == "done"
    assert (model.said("system"), "The summary." in model.said("user")[0]) == (["None ['early']"], True)

    assert project.run("--id", "failed").reply == "done"
    assert (model.said("assistant"), "image was left out" in str(model.said("user"))) == ([], True)

    assert project.run("--id", "killed").reply == "done"
    shipped, noted = model.said("tool")
    assert (shipped, "effects unknown" in noted) == ("packed by format", True)


@pytest.mark.parametrize("version", FORMATS[1:])
def test_a_call_that_waited_in_a_stored_format_can_be_approved(project, model, store, version):
    load(version, store)
    project.agent(LATER_AGENTS, "later.py")
    assert run_later(project, "clerk", "--id", "waiting", "--approve", "all").reply == "done"
    assert model.said("system") == ["Refunds: [1, 2, 3]"]


@pytest.mark.parametrize("version", FORMATS[1:])
def test_a_batch_of_a_stored_format_is_not_run_again(project, store, version):
    load(version, store)
    before = records(store)
    project.agent(LATER_AGENTS, "later.py")
    lines = project.write("lines.jsonl", '{"id": "line", "message": "sum up"}')
    batch = project.flue("batch", "later.py", "--name", "digest", "--input", lines, "--key", "nightly")
    assert (batch.reply, records(store)) == ("DONE.", before)


def test_the_current_format_has_a_fixture():
    assert list(range(1, len(schema.MIGRATIONS) + 1)) == FORMATS


@pytest.mark.parametrize("version", FORMATS)
def test_every_stored_record_can_be_read(tmp_path, version):
    async def read_all():
        async with open_store(Project(Path()), file) as store:
            names = await store.query("SELECT agent, id FROM flue_conversations", {})
            return {type(record) for name in names for record in await store.records(await store.find(*name))}

    load(version, file := tmp_path / "store.db")
    kinds = asyncio.run(read_all())
    assert kinds == set(get_args(Record)) if version == len(schema.MIGRATIONS) else kinds


def test_an_upgraded_store_has_the_tables_of_a_new_store(in_project):
    load(FORMATS[-1], Path("old.db"))
    flue.run(lambda: None, "hi", db="old.db")
    flue.run(lambda: None, "hi", db="new.db")
    layout = "SELECT sql FROM sqlite_master ORDER BY name"
    assert sql("old.db", layout) == sql("new.db", layout)


def test_a_migration_is_atomic(in_project, store, monkeypatch):
    async def many():
        return await asyncio.gather(*(flue.arun(lambda: None, "hi", db=store) for _ in range(4)))

    load(1, store)
    before, released = records(store), schema.MIGRATIONS
    step = ("ALTER TABLE flue_records ADD COLUMN added TEXT",)
    monkeypatch.setattr(schema, "MIGRATIONS", [*released, (*step, "NONSENSE")])
    with pytest.raises(flue.FlueError, match="NONSENSE"):
        flue.run(lambda: None, "hi", db=store)
    assert (records(store), sql(store, "SELECT version FROM flue_format")) == (before, [(1,)])

    monkeypatch.setattr(schema, "MIGRATIONS", [*released, step])
    assert [result.outcome for result in asyncio.run(many())] == ["completed"] * 4
    assert sql(store, "SELECT max(version) FROM flue_format") == [(len(released) + 1,)]
    assert sql(store, "SELECT count(added) FROM flue_records") == [(0,)]
