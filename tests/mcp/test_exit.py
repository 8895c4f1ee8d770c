"""A run that has loaded the SDK takes a short cut at exit. It must lose nothing that Python's own exit would save."""

import gzip

import pytest

from tests.mcp.support import SERVER

pytestmark = pytest.mark.slow  # each command spends a second importing the MCP SDK


@pytest.fixture
def run(project):
    def run(source):
        project.agent(f"{source}\n@agent\ndef helper():\n    use_mcp_connection('s', command={SERVER!r})\n")
        assert project.run().reply == "done"
        return project.root / "out"

    return run


def test_a_file_that_the_agent_left_open_is_closed(run):
    out = run("import gzip\nlog = gzip.open('out', 'wb')\nlog.write(b'kept')")
    assert gzip.decompress(out.read_bytes()) == b"kept"


def test_a_finalizer_in_a_cycle_runs(run):
    out = run("class Log:\n    def __del__(self, make=os.mkdir): make('out')\nLog.instance = Log()")
    assert out.exists()


def test_a_database_that_the_agent_left_open_is_closed(run):
    source = (
        "import sqlite3\ndb = sqlite3.connect('out')\ndb.executescript('PRAGMA journal_mode=WAL; CREATE TABLE t(x)')"
    )
    assert not run(source).with_name("out-wal").exists()


def test_a_file_that_an_exit_handler_opens_is_closed(run):
    out = run(
        "import atexit\nclass Log: ...\n"
        "@atexit.register\ndef report():\n    Log.file = open('out', 'w')\n    Log.file.write('kept')"
    )
    assert out.read_text() == "kept"


def test_the_short_cut_is_taken_when_nothing_is_left_open(project, run):
    # This handler is registered before flue's, and so runs after it.
    report = "import atexit, gc\natexit.register(lambda: open('out', 'w').write(str(len(gc.get_objects()))))"
    project.env["PYTHONPATH"] = str(project.write("../site/sitecustomize.py", report).parent)
    assert int(run("").read_text()) < 1000  # a frozen object is not listed


def test_globals_are_still_freed_after_the_short_cut(run):
    out = run("import weakref\ngone = set()\nsys.watcher = weakref.ref(gone, lambda _, make=os.mkdir: make('out'))")
    assert out.exists()
