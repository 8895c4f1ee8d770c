"""Code that reads the store's files makes its process lose SQLite's locks. That must harm nothing."""

import asyncio
import os
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
import sqlalchemy

import flue
from flue.project.config import Project
from flue.store import mounts, sqlite_file
from flue.store.opening import open_store
from tests.durability.stored import address, outcomes
from tests.store import snooping
from tests.support.command import finish
from tests.support.databases import sql

FIND_LOCK = """
import fcntl, sys
with open(sys.argv[1], "r+b") as file:
    fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, int(sys.argv[2]))
"""


@pytest.fixture(params=["cache", "file", "engine"])
def db(request, in_project):
    """A value for `db=`, for each way to name a SQLite file."""
    in_project.write("store_entry.py", "import sqlalchemy\ndb = sqlalchemy.create_engine('sqlite:///store.db')")
    name = {"cache": ".flue_cache/run.db", "file": "store.db", "engine": "store_entry.py"}[request.param]
    return str(in_project.root / name)


def read_every_file():
    for path in Path().rglob("*"):
        if path.is_file():
            path.read_bytes()


def run_with(callback, db, id="c"):
    agent = flue.agent(name="reader")(lambda: flue.use_agent_start(callback) and None)
    return flue.run(agent, "hi", id=id, db=db, model="flue/echo")


def ask_another_client(file, statement):
    """The first value that another process's SQLite gives."""
    script = (
        "import sqlite3, sys; c = sqlite3.connect(sys.argv[1]); print(*c.execute(sys.argv[2]).fetchone()); c.close()"
    )
    return subprocess.check_output([sys.executable, "-c", script, file, statement], text=True).strip()


def is_locked(file, byte):
    return subprocess.run([sys.executable, "-c", FIND_LOCK, file, str(byte)], capture_output=True).returncode != 0


def test_other_commands_may_come_and_go_after_the_files_were_read(in_project, db):
    def meanwhile():
        for command in (["run", "agent.py", "-m", "hi", "--id", "other"], ["list"], ["delete", "other"]):
            read_every_file()
            assert in_project.flue(*command, "--db", db).status == 0

    run_with(meanwhile, db)
    assert ask_another_client(address(db), "SELECT outcome FROM flue_submissions") == "completed"
    assert ask_another_client(address(db), "PRAGMA integrity_check") == "ok"


def test_no_other_client_takes_itself_for_the_first_or_the_last(db):
    def meanwhile():
        read_every_file()
        assert is_locked(address(db), 0x40000002)
        assert is_locked(f"{address(db)}-shm", 128)
        assert ask_another_client(address(db), "SELECT count(*) FROM flue_conversations") == "1"

    run_with(meanwhile, db)
    assert ask_another_client(address(db), "SELECT outcome FROM flue_submissions") == "completed"


@pytest.mark.parametrize("range_locks", [True, False])
def test_another_run_waits_for_a_transaction_during_which_the_files_were_read(in_project, monkeypatch, range_locks):
    monkeypatch.setattr(sqlite_file, "has_range_locks", lambda descriptor: range_locks)

    def write(execute):
        execute("INSERT INTO flue_batches VALUES ('agent', 'key', 'digest')")
        read_every_file()
        other = in_project.start_run("--db", "x.db")
        with pytest.raises(subprocess.TimeoutExpired):
            other.wait(1)
        return other

    async def main():
        async with open_store(Project(Path()), "x.db") as store:
            return await store.database.transact(write, write=True)

    assert finish(asyncio.run(main())).status == 0
    assert (outcomes("x.db"), sql("x.db", "SELECT count(*) FROM flue_batches")) == (["completed"], [(1,)])


def test_a_system_without_ofd_locks_uses_a_rollback_journal(in_project, monkeypatch):
    run_with(read_every_file, "x.db")
    monkeypatch.setattr(sqlite_file, "has_range_locks", lambda descriptor: False)
    run_with(read_every_file, "x.db")
    assert (sql("x.db", "PRAGMA journal_mode"), outcomes("x.db")) == ([("delete",)], ["completed"] * 2)


@pytest.mark.parametrize(("kind", "mode"), [("nfs4", "delete"), ("fuse.sshfs", "delete"), ("ext4", "wal")])
def test_a_network_file_system_gets_a_rollback_journal(in_project, monkeypatch, kind, mode):
    device = in_project.root.stat().st_dev
    line = f"36 35 {os.major(device)}:{os.minor(device)} / /a\\040b rw shared:1 - {kind} server:/export rw\n"
    monkeypatch.setattr(mounts, "MOUNT_TABLE", in_project.write("../mountinfo", line))
    run_with(read_every_file, "x.db")
    assert (sql("x.db", "PRAGMA journal_mode"), outcomes("x.db")) == ([(mode,)], ["completed"])


def test_an_engines_idle_connections_stay_valid_between_runs(in_project):
    engine = sqlalchemy.create_engine("sqlite:///app.db")
    for id in ("first", "second"):
        run_with(read_every_file, engine, id)
        ask_another_client("app.db", "SELECT count(*) FROM flue_submissions")
    assert ask_another_client("app.db", "SELECT count(*) FROM flue_submissions WHERE outcome = 'completed'") == "2"
    engine.dispose()
    assert not is_locked("app.db", 0x40000002)


def test_closing_the_store_leaves_the_applications_connection_its_locks(in_project):
    run_with(lambda: None, "x.db")
    with closing(sqlite3.connect("x.db")) as application:
        application.execute("SELECT * FROM flue_format").fetchall()
        run_with(lambda: None, "x.db")
        assert is_locked("x.db", 0x40000002)


def test_a_closed_store_is_one_file_with_no_open_descriptor(in_project):
    run_with(lambda: None, "warm.db")
    before = len(os.listdir("/dev/fd"))
    for number in range(5):
        run_with(read_every_file, f"data/{number}.db")
    assert len(os.listdir("/dev/fd")) <= before
    assert sorted(os.listdir("data")) == [f"{number}.db" for number in range(5)]


def test_every_reported_success_survives_snooping_tools_and_kills(project, tmp_path):
    assert snooping.snoop(project, tmp_path, None, count=9, together=4)["succeeded"] >= 6


@pytest.mark.parametrize("suffix", ["", "-wal", "-shm"])
def test_a_run_fails_if_a_file_of_its_store_is_removed(db, suffix):
    with pytest.raises(flue.FlueError, match="deleted or replaced"):
        run_with(lambda: os.remove(address(db) + suffix), db)


def test_a_file_that_replaces_the_store_during_a_run_stays_sound(in_project, db):
    run_with(lambda: None, "backup.db", "earlier")
    with pytest.raises(flue.FlueError, match="deleted or replaced"):
        run_with(lambda: os.replace("backup.db", address(db)), db)
    assert [row["id"] for row in in_project.flue("list", "--json", "--db", db).json] == ["earlier"]
    assert ask_another_client(address(db), "PRAGMA integrity_check") == "ok"


def test_a_new_store_may_take_the_place_of_one_that_a_live_run_has_lost(in_project):
    def meanwhile():
        os.remove("x.db")
        assert in_project.run("--id", "new", "--db", "x.db").status == 0

    with pytest.raises(flue.FlueError, match="deleted or replaced"):
        run_with(meanwhile, "x.db")
    assert [row["id"] for row in in_project.flue("list", "--json", "--db", "x.db").json] == ["new"]
