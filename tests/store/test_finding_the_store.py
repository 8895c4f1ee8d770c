import pytest

from tests.history.scenes import send
from tests.support.databases import sql

ENTRY = """
    import os, pathlib
    print("noise")
    pathlib.Path(__file__).with_name("imported").write_text(os.environ.get("PLANTED", "unset"))
    db = "real.db"
"""


def listed(project, *flags, **options):
    return [row["id"] for row in project.flue("list", "--json", *flags, **options).json]


def test_no_store_is_made_where_there_is_none(project):
    before = set(project.root.rglob("*"))
    empty = project.flue("list", "--json")
    assert (empty.status, empty.json) == (0, [])
    assert "there is no store" in empty.stderr
    assert project.flue("stats", "--json", "--db", "new/x.db").json["total"]["submissions"] == 0
    for command in (["show", "c"], ["fork", "c", "d"], ["delete", "c"]):
        assert "no store" in project.flue(*command, "--json").error("agent_instance_not_found")
    assert set(project.root.rglob("*")) == before


def test_no_tables_are_made_in_an_empty_database(project, postgres):
    assert listed(project, "--db", postgres) == []
    assert sql(postgres, "SELECT tablename FROM pg_tables WHERE tablename LIKE 'flue%'") == []


@pytest.mark.parametrize(
    ("file", "content"),
    [
        ("flue.config.toml", 'db = "data/x.db"'),
        ("pyproject.toml", '[tool.flue]\ndb = "data/x.db"'),
        (".env", b"\xef\xbb\xbfexport FLUE_DB = 'data/x.db' \r\n\r\n"),
    ],
)
def test_the_store_of_run_is_found_from_a_subfolder_without_trust(project, file, content):
    project.write(file, content)
    project.run("--id", "c")
    assert (project.root / "data/x.db").exists()
    found = project.flue("list", "--json", cwd=project.root / "data")
    assert ([row["id"] for row in found.json], found.stderr) == (["c"], "")


def test_the_flag_wins_then_the_shell_then_the_env_file_then_the_config(in_project):
    for name in ("flag", "shell", "named", "dotenv", "config"):
        send(name, db=f"{name}.db")
    in_project.write("flue.config.toml", 'db = "config.db"')
    in_project.write(".env", "FLUE_DB=dotenv.db")
    in_project.write("other.env", "FLUE_DB=named.db")
    assert listed(in_project, "--db", "flag.db", env={"FLUE_DB": "shell.db"}) == ["flag"]
    assert listed(in_project, env={"FLUE_DB": "shell.db"}) == ["shell"]
    assert listed(in_project, "--env", "other.env") == ["named"]
    assert listed(in_project) == ["dotenv"]
    assert listed(in_project, env={"FLUE_DB": ""}) == ["config"]


@pytest.mark.parametrize(("file", "content"), [("flue.config.toml", 'db = "entry.py"'), (".env", "FLUE_DB=entry.py")])
def test_a_db_entry_is_imported_only_once_trusted(in_project, file, content):
    send("c", db="real.db")
    in_project.write("entry.py", ENTRY)
    in_project.write(file, content)
    assert "--trust" in in_project.flue("list", "--json").error("config_invalid")
    assert not (in_project.root / "imported").exists()
    assert listed(in_project, "--trust") == ["c"]
    assert listed(in_project) == ["c"]
    in_project.write("entry.py", ENTRY + "    changed = True\n")
    assert "--trust" in in_project.flue("list", "--json").error("config_invalid")


def test_an_untrusted_env_file_sets_nothing_but_the_store(in_project):
    send("c", db="real.db")
    in_project.write("entry.py", ENTRY)
    in_project.write(".env", "PLANTED=yes\nFLUE_DEBUG=1")
    named = in_project.flue("list", "--json", "--db", "entry.py")
    assert (len(named.json), (in_project.root / "imported").read_text()) == (1, "unset")
    assert "skipped .env" in named.stderr
    assert listed(in_project, "--db", "entry.py", "--trust") == ["c"]
    assert (in_project.root / "imported").read_text() == "yes"
