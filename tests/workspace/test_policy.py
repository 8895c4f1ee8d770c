import pytest

from flue.project.settings_files import flue_settings
from tests.support.workspace import bash, edit, git, glob, grep, read, write

SECRET = "made-up-secret-value"


def test_file_tools_stay_inside_through_links_too(project, perform):
    outside = project.root.parent / "project-other"
    outside.mkdir()
    (outside / "file").write_text("private")
    (project.root / "door").symlink_to(outside)
    (project.root / "dangling").symlink_to(outside / "new")
    (project.root / "loop").symlink_to("loop")
    paths = [outside / "file", "../project-other/file", "door/file", "dangling", "~/file"]
    *refused, looped, searched, listed = perform(
        *map(read, paths),
        *map(write, paths),
        edit("door/file", "private", "x"),
        grep("private", path="door"),
        glob("*", path=".."),
        read("loop/../door/file"),
        grep("private"),
        glob("**/file"),
    )
    assert all("outside the workspace" in result for result in refused)
    assert "private" not in looped
    assert (searched, listed) == ("No matches found.", "No files found.")
    assert [(path.name, path.read_text()) for path in outside.iterdir()] == [("file", "private")]


def test_hidden_files_can_be_neither_read_nor_found(project, perform):
    names = [".env", "api/.env.production", "settings.txt", ".flue_cache/other"]
    for name in names:
        project.write(name, "NOTE=needle\n")
    project.write(".env.example", "NOTE=needle\n")
    (project.root / "innocent").symlink_to(".env")
    paths = [*names, "innocent", ".ENV", "data/runs.db", "data/runs.db-wal", "data/runs.db-locks/x"]
    *refused, found, listed = perform(
        *map(read, paths),
        *map(write, paths),
        grep("needle", path=".env"),
        grep("needle", include="*"),
        glob("**"),
        flags=["--db", "data/runs.db", "--env", "settings.txt"],
    )
    assert all("off limits" in result for result in refused)
    assert found == ".env.example:1:NOTE=needle"
    assert listed.split() == [".env.example", "agent.py"]


def test_the_target_of_a_linked_env_file_is_hidden_too(project, perform):
    project.write("config/dev.vars", "NOTE=needle\n")
    (project.root / ".env.local").symlink_to("config/dev.vars")
    found, shown = perform(grep("needle"), read("config/dev.vars"))
    assert (found, "off limits" in shown) == ("No matches found.", True)


@pytest.mark.parametrize("name", [".npmrc", ".netrc", "prod.env", ".env-prod", ".dev.vars", ".streamlit/secrets.toml"])
def test_a_projects_credential_file_does_not_reach_the_model(project, perform, name):
    project.write(name, f'API_TOKEN="{SECRET}1X"\n')
    shown, printed = perform(read(name), bash(f"cut -d= -f2 {name}"))
    assert ("off limits" in shown, printed) == (True, '"[masked]"\n')


def test_a_store_without_a_suffix_hides_only_its_own_files(project, perform):
    project.write("database.py", "")
    assert perform(glob("data*"), flags=["--db", "data"]) == ["database.py"]


def test_a_virtual_environment_named_env_is_an_ordinary_folder(project, perform):
    project.write(".env/lib/x.py", "code")
    assert perform(read(".env/lib/x.py")) == ["1\tcode"]


def test_what_the_next_run_obeys_can_be_read_but_not_written(project, perform):
    project.write("flue.config.toml", 'db = "entry.py"')
    project.write("entry.py", 'db = "runs.db"')
    (project.root / "alias").symlink_to(".git")
    paths = [".git/hooks/pre-commit", "alias/config", "sub/.git/config", ".GIT/config", "flue.config.toml"]
    paths += ["sub/flue.config.toml", ".mcp.json", "agent.py", "entry.py"]
    *refused, shown = perform(*map(write, paths), read("flue.config.toml"))
    assert all("is protected" in result for result in refused)
    assert shown == '1\tdb = "entry.py"'
    assert not any((project.root / ".git" / name).exists() for name in ("hooks", "config"))


@pytest.mark.parametrize("workspace", [".", "web", "../tree"])
def test_the_hooks_that_gits_config_names_cannot_be_written(project, perform, workspace):
    git(project, "init", "-q")
    git(project, "commit", "-qm", "first", "--allow-empty")
    git(project, "worktree", "add", "-q", "../tree")
    git(project, "config", "core.hooksPath", "web/hooks")
    project.write("web/file", "")
    folder = "" if workspace == "web" else "web/"
    hook, other = perform(write(f"{folder}hooks/pre-commit"), write(f"{folder}other"), sandbox=f"local({workspace!r})")
    assert ("is protected" in hook, "Wrote" in other) == (True, True)


@pytest.mark.parametrize(
    "text",
    [
        "<<<<<<< a\nx = 1\n=======\nx = 2\n>>>>>>> b\nTABLE",
        "TABLE<<<<<<< a\n[one]\n||||||| base\n=======\n[two]\n>>>>>>> b\n",
        "<<<<<<< a\r\nx = 1\r\nTABLE=======\r\nx = 2\r\nTABLE>>>>>>> b\r\n",
    ],
)
def test_a_conflict_around_flues_table_does_not_change_it(text):
    table = '[tool.flue]\nmodel = "a/b"\n[tool.flue.providers.a]\napi_key_env = "A"\n'
    assert flue_settings(text.replace("TABLE", table).encode()) == flue_settings(table.encode())


def test_pyproject_can_be_edited_apart_from_flues_table(project, perform):
    file = project.write("pyproject.toml", '[project]\nversion = "1"\n')
    allowed, refused = perform(
        edit("pyproject.toml", '"1"', '"2"'), edit("pyproject.toml", "[project]", 'tool.flue.db = "x.py"\n[project]')
    )
    assert "Edited" in allowed
    assert "protected" in refused
    assert file.read_text() == '[project]\nversion = "2"\n'


def test_a_workspace_that_is_the_home_folder_keeps_its_hidden_folders(project, perform):
    project.write(".ssh/id_test", "private")
    results = perform(read(".ssh/id_test"), write(".local/state/flue/trusted/x"), env={"HOME": project.root})
    assert "off limits" in results[0]
    assert "off limits" in results[1]


def test_no_secret_of_the_environment_reaches_a_record(project, perform, model):
    project.write(".env", f"SERVICE_KEY={SECRET}\nDATABASE_URL=postgres://u:made-up-password@db/x\nPLAIN=1\n")
    variables, shown = perform(
        bash("env"), bash("cat .env"), sandbox="local(env={'GIVEN': 'yes', 'GIVEN_TOKEN': 'made-up-' + 'given'})"
    )
    assert "GIVEN=yes" in variables
    assert not any(name in variables for name in ("SERVICE_KEY", "DATABASE_URL", "PLAIN", "OPENAI"))
    assert shown.startswith("SERVICE_KEY=[masked]\nDATABASE_URL=postgres://u:[masked]@db/x")
    stored = b"".join(path.read_bytes() for path in (project.root / ".flue_cache").glob("run.db*") if path.is_file())
    everything = perform.run.stderr + str(model.requests) + stored.decode(errors="replace")
    assert not any(secret in everything for secret in (SECRET, "made-up-password", "made-up-given"))


def test_no_part_of_a_secret_is_left_where_output_is_cut(project, perform):
    project.write("wide.txt", f"{SECRET} " * 20_000)
    project.write("line.txt", "x" * 390 + SECRET)
    results = perform(read("wide.txt"), bash("cat wide.txt"), grep("xx"), env={"A_TOKEN": SECRET})
    assert not any(part in result for result in results for part in ("made-", "value"))


@pytest.mark.parametrize("name", ["settings.py", "copy.py"])
def test_the_mask_is_never_written_into_a_file(project, perform, name):
    file = project.write("settings.py", f'key = "{SECRET}"\ndebug = 0\n')
    shown, *refused, edited = perform(
        read("settings.py"),
        write(name, 'key = "[masked]"\ndebug = 1\n'),
        edit("settings.py", 'key = "[masked]"', 'KEY = "[masked]"'),
        edit("settings.py", "debug = 0", 'other = "[masked]"'),
        write(f"[masked]/{name}"),
        bash(f"echo '[masked]' > {name}"),
        edit("settings.py", "debug = 0", "debug = 1"),
        env={"A_TOKEN": SECRET},
    )
    assert shown == '1\tkey = "[masked]"\n2\tdebug = 0\n'
    assert all("stands for a secret" in result for result in refused)
    assert "Edited" in edited
    assert file.read_text() == f'key = "{SECRET}"\ndebug = 1\n'
    assert not any((project.root / made).exists() for made in ("copy.py", "[masked]"))
