"""Stores that cannot be used: the error names the file and --db, and nothing that was stored is lost."""

import os
import resource
import shlex
import shutil
import subprocess

import pytest

import flue
from tests.durability.stored import assert_one_outcome_each, outcomes, records
from tests.support.command import FLUE, Finished
from tests.support.databases import sql
from tests.support.model import call, say

CACHE = ".flue_cache/run.db"


def assert_names_the_store(run, file, problem, outcome="error"):
    message = run.error("store_unavailable", outcome)
    assert str(file) in message and "--db" in message and problem in message


def assert_refused_untouched(project, file, problem):
    before = file.read_bytes()
    assert_names_the_store(project.run("--id", "c"), file, problem)
    assert file.read_bytes() == before


@pytest.fixture
def file(project):
    assert project.run("--id", "c", message="first").reply == "done"
    return project.root / CACHE


@pytest.fixture
def with_mounts(project):
    """Runs a shell script that may mount things, which nobody else sees."""
    unshare = ["unshare", "--map-root-user", "--mount", "sh", "-ec"]
    if not shutil.which("unshare") or subprocess.run([*unshare, "mount -t tmpfs x ."], cwd=project.root).returncode:
        pytest.skip("mount namespaces are not available")

    def with_mounts(script):
        script = f'run() {{ {shlex.quote(FLUE)} run agent.py --json --id c -m "$1"; }}\n{script}'
        done = subprocess.run([*unshare, script], cwd=project.root, env=project.env, capture_output=True, text=True)
        return Finished(done.returncode, done.stdout, done.stderr)

    return with_mounts


@pytest.mark.parametrize(
    "spoil",
    [lambda data: b"garbage\n" * 500, lambda data: data[:6000], lambda data: data[:4096] + b"\xff" * len(data[4096:])],
    ids=["garbage", "truncated", "overwritten"],
)
def test_a_damaged_file_is_refused(project, file, spoil):
    file.write_bytes(spoil(file.read_bytes()))
    assert_refused_untouched(project, file, "damaged")


@pytest.mark.parametrize(
    "statement",
    [
        'UPDATE flue_records SET body = \'{"type": "subm\' WHERE seq = 0',
        "UPDATE flue_conversations SET data = '{'",
        "DELETE FROM flue_records WHERE seq = 1",
        "DELETE FROM flue_records",
        "DELETE FROM flue_format",
    ],
)
def test_damaged_rows_are_refused(project, file, statement):
    sql(file, statement)
    assert_refused_untouched(project, file, "damaged")


def test_another_programs_database_is_refused(project):
    file = project.write(CACHE, b"")
    sql(file, "CREATE TABLE customers (name TEXT)")
    assert_refused_untouched(project, file, "another program")
    assert sorted(os.listdir(file.parent)) == [".gitignore", "run.db"]


def test_a_newer_format_is_refused(project, store):
    project.run("--id", "c")
    sql(store, "INSERT INTO flue_format VALUES (999)")
    if isinstance(store, str):
        assert "newer" in project.run("--id", "c").error("store_unavailable", "error")
    else:
        assert_refused_untouched(project, store, "newer")
    assert outcomes(store) == ["completed"]


@pytest.mark.parametrize("name", [".git", "agent.py/x.db", "pipe"])
def test_what_cannot_be_a_store_is_refused(project, name):
    os.mkfifo(project.root / "pipe")
    assert_names_the_store(project.run("--db", name), project.root / name, "")


def test_a_read_only_project_names_the_store_it_cannot_make(project, with_mounts):
    run = with_mounts('mount --bind -o ro . "$PWD"; cd "$PWD"; run hi')
    assert_names_the_store(run, project.root / CACHE, "Read-only")


def test_a_store_in_a_read_only_folder_is_refused(project, file, with_mounts):
    before = file.read_bytes()
    assert_names_the_store(with_mounts("mount --bind -o ro .flue_cache .flue_cache; run again"), file, "permissions")
    assert file.read_bytes() == before


def test_a_full_disk_loses_nothing_that_was_stored(project, model, with_mounts):
    project.agent("""
        @agent
        def filler():
            @use_tool
            def fill() -> str:
                subprocess.run("cat /dev/zero >.flue_cache/ballast", shell=True)
                return "x" * 40000
    """)
    model.script(say("kept"), call("fill"), say("done"))
    first, during, before, after = with_mounts("""
        mkdir .flue_cache; mount -t tmpfs -o size=1m x .flue_cache
        run first; run second || true
        cat /dev/zero >>.flue_cache/ballast || true; run third || true
        rm .flue_cache/ballast; run fourth; cp .flue_cache/run.db copy.db
    """).lines
    assert [run["outcome"] for run in (first, during, before, after)] == ["completed", "failed", "error", "completed"]
    for error in (during["error"], before["error"]):
        assert error["type"] == "store_unavailable"
        assert all(part in error["message"] for part in (CACHE, "--db", "free space"))
    assert (model.said("user"), model.said("assistant")[0]) == (["first", "second", "fourth"], "kept")
    assert "effects unknown" in model.said("tool")[0]
    assert_one_outcome_each(project.root / "copy.db")


def test_a_reply_that_cannot_be_stored_is_no_success(project, model, file):
    model.script(say("x" * 500_000), say("done"))
    run = project.run("--id", "c", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000)))
    assert_names_the_store(run, file, "free space", "failed")
    assert project.run("--id", "c").reply == "done"
    assert outcomes(file) == ["completed", "store_unavailable", "completed"]


def test_a_store_that_a_tool_deletes_is_no_success(project, model):
    project.agent("""
        @agent
        def tidy():
            use_tool(tool(name="clean")(lambda: os.system("rm -r .flue_cache")))
    """)
    model.script(call("clean"), say("done"))
    assert_names_the_store(project.run(), project.root / CACHE, "deleted", "failed")


def test_a_run_syncs_once_just_before_its_outcome_is_reported(in_project, monkeypatch):
    seen, fsync = [], os.fsync

    def spy(file):
        seen.append((os.path.basename(file.name), outcomes(CACHE)))
        fsync(file)

    monkeypatch.setattr(os, "fsync", spy)
    flue.run(lambda: None, "hi", on_event=lambda event: seen.append(type(event).__name__))
    assert [item for item in seen if isinstance(item, tuple)] == [("run.db-wal", ["completed"])]
    assert isinstance(seen[-2], tuple) and seen[-1] == "Settled"


def test_a_signal_while_the_outcome_is_stored_does_not_change_it(project):
    project.agent("""
        os.fsync = lambda file: (os.kill(os.getpid(), 2), time.sleep(0.1))
        hello = agent(name="hello")(lambda: None)
    """)
    assert project.run().reply == "done"
    assert outcomes(project.root / CACHE) == ["completed"]


def test_nul_is_stored_like_any_other_character(store, in_project, model):
    nul = "a\0b"

    @flue.agent
    def shell():
        flue.use_sandbox(flue.local())
        state, set_state = flue.use_persistent_state(nul, "")
        flue.use_agent_start(lambda: set_state(nul))
        flue.use_agent_finish(fail if flue.use_delivery().text == nul else lambda: None)
        return ascii([flue.use_initial_data(), state])

    def fail():
        raise ValueError(nul)

    model.script(call(("bash", {"command": r"printf 'a\0b'"}), ("bash", {"command": f"echo {nul}"})), say(nul))
    with pytest.raises(flue.FlueError, match=nul):
        flue.run(shell, nul, id="c", data={nul: nul}, model=f"openai-compatible/{nul}")
    assert flue.run(shell, "again", id="c").message == nul
    assert model.said("system")[0].startswith(ascii([{nul: nul}, nul]))
    assert (model.said("user")[0], model.said("assistant")[-1]) == (nul, nul)
    results = [record["result"] for record in records(store) if record["type"] == "tool_finished"]
    assert [result.get("isError", False) for result in results] == [False, True]
    assert outcomes(store) == ["agent_error", "completed"]
