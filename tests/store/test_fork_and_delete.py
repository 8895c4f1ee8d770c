import sqlite3
import subprocess
from contextlib import closing

import pytest

from tests.acp.client.scripting import Fake
from tests.history.scenes import KEEPER, crash, release, send, start_hanging
from tests.support.command import finish
from tests.support.databases import sql
from tests.support.model import call, say


def test_a_fork_goes_on_with_the_same_history_state_and_data(stored, model):
    stored.agent(KEEPER)
    model.script(call(("note", {"text": "a"})), say("ok"))
    source = stored.run("--id", "a", "--data", "7", message="first").envelope
    fork = stored.flue("fork", "a", "b", "--json").json
    assert fork == {"id": "b", "agent": "keeper", "uid": fork["uid"], "source": "a"}
    assert fork["uid"] != source["uid"]
    shown = stored.flue("show", "b", "--json").json
    assert (shown["id"], shown["uid"], shown["submissions"][0]["inherited"]) == ("b", fork["uid"], True)

    assert stored.run("--id", "b", "--uid", fork["uid"], message="next").envelope["created"] is False
    assert "data=7 notes=['a']" in model.said("system")[0]
    stored.run("--id", "a", message="next")
    assert model.requests[-1]["messages"] == model.requests[-2]["messages"]


def test_a_fork_is_not_counted_twice(stored):
    send("a")
    before = stored.flue("stats", "--json").json
    assert stored.flue("fork", "a", "b").status == 0
    assert stored.flue("stats", "--json").json == before


def test_a_fork_inherits_no_keys(stored, model):
    send("a", "first", key="k")
    assert stored.flue("fork", "a", "b").status == 0
    assert send("b", "other input", key="k").outcome == "completed"
    assert model.said("user") == ["first", "other input"]
    assert stored.flue("stats", "--json").json["total"]["submissions"] == 2


def test_a_fork_of_a_crashed_conversation_recovers_by_itself(project, model):
    crash(project, model, "--id", "a")
    project.flue("fork", "a", "b")
    assert project.run("--id", "b").reply == "done"
    assert "interrupted" in model.said("tool")[0]
    assert project.flue("stats", "--json").json["total"]["submissions"] == 2


@pytest.mark.parametrize("signal_name", ["SIGKILL", "SIGTERM"])
def test_only_the_source_finishes_a_durable_call(stored, model, signal_name):
    stored.agent(f"""
        import flue, signal

        @flue.tool(durable=True)
        def pay(context: flue.ToolContext) -> str:
            if not os.path.exists("stopped"):
                pathlib.Path("stopped").touch()
                os.kill(os.getpid(), signal.{signal_name})
                time.sleep(60)
            context.step("pay", lambda: pathlib.Path("paid").touch())
            return "paid"

        @agent
        def payer(): use_tool(pay)
    """)
    model.script(call("pay"), say("fork"), say("source"))
    stored.run("--id", "a")
    assert stored.flue("fork", "a", "b").status == 0
    shown = [stored.flue("show", id, "--json").json["error"] for id in "ab"]
    assert shown[0] == shown[1]

    assert stored.run("--id", "b").reply == "fork"
    assert "interrupted" in model.said("tool")[0]
    assert not (stored.root / "paid").exists()
    assert stored.run("--id", "a").reply == "source"
    assert (stored.root / "paid").exists()


@pytest.mark.parametrize("target", ["a", "b"])
def test_a_fork_overwrites_nothing(in_project, target):
    send("a"), send("b")
    assert "exists already" in in_project.flue("fork", "a", target, "--json").error("agent_instance_exists")


def test_a_harness_session_is_never_shared(project, tmp_path):
    Fake(project, tmp_path).agent()
    assert project.run("--id", "a").reply == "done"
    assert "harness" in project.flue("fork", "a", "b", "--json").error("resume_unsupported")
    assert len(project.flue("list", "--json").json) == 1


@pytest.mark.parametrize("command", [["fork", "a", "b"], ["delete", "a"]])
def test_both_wait_for_a_run_to_end(stored, model, command):
    run = start_hanging(stored, model, "--id", "a")
    stored.flue(*command, "--timeout", "0.05", "--json").error("conversation_busy")
    waiting = stored.start(*command)
    assert b"waiting for another run" in waiting.stderr.readline()
    release(stored)
    assert (finish(run).status, finish(waiting).status) == (0, 0)
    left = [(row["id"], row["outcome"]) for row in stored.flue("list", "--json").json]
    assert left == ([("b", "completed"), ("a", "completed")] if "fork" in command else [])


def test_delete_removes_all_that_it_names_or_nothing(stored, model):
    old = send("a", "first", key="k")
    send("b"), send("c")
    stored.flue("delete", "a", "typo", "--json").error("agent_instance_not_found")
    assert [row["id"] for row in stored.flue("delete", "a", "b", "a", "--json").json] == ["a", "b"]
    for table in ("flue_records", "flue_submissions", "flue_conversations"):
        assert sql(stored.env["FLUE_DB"], f"SELECT count(DISTINCT uid) FROM {table}") == [(1,)]
    new = send("a", "second", key="k")
    assert (new.created, new.uid != old.uid, model.said("user")) == (True, True, ["second"])


@pytest.mark.parametrize("as_url", [False, True])
def test_deleted_text_leaves_the_files_while_another_process_has_them_open(in_project, as_url):
    file = in_project.root / "data/store.db"
    send("kept", "harmless", db=file, model="flue/echo")
    with closing(sqlite3.connect(file)) as reader:  # so that the log outlives each run
        reader.execute("SELECT * FROM flue_format").fetchall()
        for size in (1, 50, 5000):
            send("private", "xyzzy-plugh " * size, db=file, model="flue/echo")
            send("kept", "harmless", db=file, model="flue/echo")

        def content():
            # Closing a file in this process would drop the reader's locks on it.
            return subprocess.check_output(["cat", file, f"{file}-wal"])

        assert b"xyzzy" in content()
        assert in_project.flue("delete", "private", "--db", f"sqlite:///{file}" if as_url else str(file)).status == 0
        assert b"xyzzy" not in content()
        assert b"harmless" in content()


@pytest.mark.parametrize("db", ["app.db", "entry.py"])
def test_delete_leaves_an_applications_rows_as_they_are(in_project, db):
    in_project.write("entry.py", 'import sqlalchemy\ndb = sqlalchemy.create_engine("sqlite:///app.db")')
    with closing(sqlite3.connect("app.db")) as application:
        application.executescript("CREATE TABLE notes (body); INSERT INTO notes (rowid, body) VALUES (7, 'a')")
    assert in_project.run("--id", "c", "--db", "entry.py", message="xyzzy " * 5000).reply == "done"
    assert in_project.flue("delete", "c", "--db", db).status == 0
    assert not any(b"xyzzy" in file.read_bytes() for file in in_project.root.glob("app.db*") if file.is_file())
    with closing(sqlite3.connect("app.db")) as application:
        assert application.execute("SELECT rowid, body FROM notes").fetchall() == [(7, "a")]
