"""`list`, `show` and `stats` on a store that they may not change."""

import os
import shutil
import subprocess
import uuid
from urllib.parse import urlsplit

import pytest

from tests.history.scenes import crash, release, start_hanging
from tests.store.test_formats import load
from tests.support.command import FLUE, Finished, finish
from tests.support.databases import server_url, sql

# Root may write anywhere, unless it gives up its capabilities.
UNPRIVILEGED = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"] if os.geteuid() == 0 else []


@pytest.fixture
def read_only(project):
    """Runs a command while nothing in the cache folder can be written."""
    if UNPRIVILEGED and not shutil.which("setpriv"):
        pytest.skip("root needs setpriv to obey file permissions")
    cache = project.root / ".flue_cache"

    def read_only(*arguments, folder_mode=0o555):
        modes = {path: path.stat().st_mode for path in (cache, *cache.rglob("*"))}
        for path in reversed(modes):
            path.chmod(folder_mode if path.is_dir() else 0o444)
        command = [*UNPRIVILEGED, FLUE, *arguments, "--json"]
        done = subprocess.run(command, cwd=project.root, env=project.env, capture_output=True, text=True)
        for path, mode in modes.items():
            path.chmod(mode)
        return Finished(done.returncode, done.stdout, done.stderr)

    return read_only


def test_a_store_of_format_1_is_read_without_being_upgraded(project, read_only):
    file = project.root / ".flue_cache/run.db"
    load(1, file)
    sql(file, "PRAGMA journal_mode=WAL")
    before = file.read_bytes()
    assert len(read_only("list").json) == 5
    assert read_only("show", "plain").json["message"] == "Helped."
    assert read_only("stats").json["total"]["outcomes"]["interrupted"] == 1
    assert file.read_bytes() == before


def test_records_that_are_only_in_the_log_are_read(project, model, read_only):
    crash(project, model, "--id", "c")
    (project.root / ".flue_cache/run.db-shm").unlink()
    assert [(row["id"], row["outcome"]) for row in read_only("list").json] == [("c", "interrupted")]


def test_another_users_run_is_seen_to_be_running(project, model, read_only):
    run = start_hanging(project, model, "--id", "c")
    assert [row["outcome"] for row in read_only("list").json] == ["running"]
    release(project)
    assert finish(run).status == 0


@pytest.mark.parametrize("command", [["delete", "c"], ["fork", "c", "d"]])
def test_an_edit_is_refused(project, read_only, command):
    project.run("--id", "c")
    assert "permissions" in read_only(*command).error("store_unavailable")


def test_a_store_in_a_folder_that_cannot_be_entered_is_not_called_absent(project, read_only):
    project.run("--id", "c")
    assert "Permission denied" in read_only("list", folder_mode=0).error("store_unavailable")


def test_a_store_in_a_forbidden_schema_is_not_called_absent(project, postgres):
    project.run("--db", postgres)
    role = f"reader_{uuid.uuid4().hex}"
    sql(postgres, f"CREATE ROLE {role}; REVOKE ALL ON SCHEMA public FROM PUBLIC")
    try:
        as_reader = urlsplit(postgres)._replace(query=f"options=-crole%3D{role}").geturl()
        assert "may not use" in project.flue("list", "--json", "--db", as_reader).error("store_unavailable")
    finally:
        sql(server_url("FLUE_TEST_POSTGRES"), f"DROP ROLE {role}")
