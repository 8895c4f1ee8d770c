import stat
import subprocess

import pytest
import sqlalchemy

import flue
from flue.project.config import Project
from flue.store.opening import locate_store
from tests.durability.stored import outcomes
from tests.support.databases import sql
from tests.support.model import ScriptedServer


def test_the_cache_file_is_private(project):
    project.run(umask=0)
    modes = [stat.S_IMODE((project.root / name).stat().st_mode) for name in (".flue_cache", ".flue_cache/run.db")]
    assert modes == [0o700, 0o600]


def test_git_ignores_the_cache_file(project):
    subprocess.run(["git", "init", "-q"], cwd=project.root, check=True)
    project.run()
    assert b"flue" not in subprocess.check_output(["git", "status", "--short"], cwd=project.root)


def test_the_flag_beats_the_variable_which_beats_the_config(project):
    project.write("flue.config.toml", 'db = "sqlite:///config.db"')
    below = project.write("below/x", "").parent
    for flags, variable in [(("--db", "sqlite:///flag.db"), "no.db"), ((), " new/variable.db "), ((), "")]:
        assert project.run(*flags, path="../agent.py", cwd=below, env={"FLUE_DB": variable}).status == 0
    found = sorted(str(file.relative_to(project.root)) for file in project.root.rglob("*.db"))
    assert found == ["below/flag.db", "config.db", "new/variable.db"]


@pytest.mark.parametrize("flags", [("--no-store",), ("--db", "sqlite://")])
def test_a_store_in_memory_leaves_no_file(project, flags):
    assert project.run(*flags).reply == "done"
    assert sorted(path.name for path in project.root.iterdir()) == [".git", "agent.py"]


def test_a_plain_run_imports_neither_sqlalchemy_nor_an_unnamed_db_py(project):
    project.write("db.py", "raise SystemExit")
    run = project.run("--db", "x.db", env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert (run.reply, "sqlite3" in run.stderr, "sqlalchemy" in run.stderr) == ("done", True, False)


def test_what_a_db_entry_prints_stays_off_stdout(project):
    project.write("db.py", "print('noise')\ndb = 'entry.db'")
    assert project.run("--db", "db.py").reply == "done"


def test_a_db_entry_reads_the_env_file(project):
    project.write(".env", "STORE=sqlite:///entry.db")
    project.write("db.py", b"\xef\xbb\xbfimport os\r\ndb = os.environ['STORE']\r\n")
    project.write("flue.config.toml", 'db = "db.py"')
    assert project.run().reply == "done"
    assert outcomes(project.root / "entry.db") == ["completed"]


@pytest.mark.parametrize(("source", "problem"), [(None, "not exist"), ("", "`db`"), ("db = 1", "`db`"), ("1/0", ":1")])
def test_a_bad_db_entry_is_named(project, source, problem):
    if source is not None:
        project.write("db.py", source)
    message = project.run("--db", "db.py").error("config_invalid")
    assert "db.py" in message and problem in message


def test_an_applications_engine_keeps_its_settings_in_a_shared_database(in_project, store):
    file = not isinstance(store, str)
    url = "sqlite:///app.db" if file else store.replace("postgresql:", "postgresql+psycopg:")
    engine = sqlalchemy.create_engine(url, pool_size=1, max_overflow=0, pool_timeout=1)
    setting = sqlalchemy.text("PRAGMA busy_timeout" if file else "SHOW tcp_keepalives_idle")
    with engine.begin() as connection:
        connection.execute(sqlalchemy.text("CREATE TABLE customers (name TEXT)"))
        before = connection.scalar(setting)
    assert [flue.run(lambda: None, "hi", id="c", db=engine).created for _ in range(2)] == [True, False]
    with engine.begin() as connection:
        assert connection.scalar(setting) == before
    engine.dispose()
    assert sql("app.db" if file else store, "SELECT count(*) FROM customers") == [(0,)]


@pytest.mark.parametrize("scheme", ["postgres", "postgresql", "postgresql+psycopg", "postgresql+asyncpg"])
def test_urls_are_taken_as_hosts_print_them(tmp_path, scheme):
    given = f"{scheme}://app.ref:p%2Fw@r/d@127.0.0.1:6543/db?sslmode=require&pgbouncer=true&connect_timeout=3\n"
    url = locate_store(Project(tmp_path), given)
    assert (url.drivername, url.username, url.password) == ("postgresql+psycopg", "app.ref", "p/w@r/d")
    assert (url.query["sslmode"], url.query["connect_timeout"], "pgbouncer" in url.query) == ("require", "3", False)


@pytest.mark.parametrize(
    ("url", "problem"),
    [
        ("postgres://me:hunter2@127.0.0.1:{port}/db", "me@127.0.0.1:{port}/db"),
        ("postgres://me@127.0.0.1:{port}/db?password=hunter2&sslpassword=hunter2", "me@127.0.0.1:{port}/db"),
        ("postgres://me:hunter2@127.0.0.1:{port}/db?colour=red", "colour"),
        ("postgres://me:hunter2@127.0.0.1:port/db", "cannot be parsed"),
        ("mysql://me:hunter2@127.0.0.1:{port}/db", "neither SQLite nor PostgreSQL"),
        ("sqlite://x.db", "sqlite:///"),
    ],
)
def test_a_url_that_does_not_work_is_named_without_its_password(in_project, url, problem):
    with ScriptedServer() as closed:
        port = closed.server_address[1]
    with pytest.raises(flue.FlueError) as caught:
        flue.run(lambda: None, "hi", db=url.format(port=port))
    assert caught.value.type == "store_unavailable"
    assert problem.format(port=port) in caught.value.message
    assert "ter2" not in caught.value.message


def test_part_of_a_password_is_never_taken_for_the_host(tmp_path):
    with pytest.raises(flue.FlueError, match="percent-encoded"):
        locate_store(Project(tmp_path), "postgres://me:h@un?ter2@127.0.0.1/db")


def test_a_missing_driver_names_the_extra(project):
    project.write("hidden/psycopg.py", "raise ImportError(name='psycopg')")
    run = project.run("--db", "postgres://127.0.0.1/db", env={"PYTHONPATH": "hidden"})
    assert "[postgres]" in run.error("store_unavailable")
