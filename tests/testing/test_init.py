import os
import subprocess
import sys
import zipfile

import pytest

from flue.project.scaffold import FILES
from tests.support.command import REPOSITORY

NO_MODEL = {"FLUE_MODEL": None, "OPENAI_COMPATIBLE_BASE_URL": None}


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


def templates():
    return contents(REPOSITORY / "templates")


def shell(project, script, cwd):
    env = {name: value for name, value in project.env.items() if name not in NO_MODEL}
    done = subprocess.run(["bash", "-euc", script], cwd=cwd, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_next_steps_work_as_printed_with_no_key(project):
    run = project.flue("init", "new/my agent")
    assert contents(project.root / "new/my agent") == templates()
    assert "dry run" in run.stdout
    steps = run.stdout.partition("Next:\n")[2].partition("\n\n")[0]
    printed = shell(project, steps, project.root)
    assert printed.startswith("Hello\n") and "2 passed" in printed


def test_the_readmes_commands_work_and_git_leaves_secrets_out(project):
    project.flue("init", "demo")
    folder = project.root / "demo"
    commands = (folder / "README.md").read_text().partition("```sh\n")[2].partition("```")[0]
    assert "Noted: likes tea" in shell(project, f"cp .env.example .env; cp .env .env.staging\n{commands}", folder)
    assert set(shell(project, "git init -q; git ls-files --others --exclude-standard", folder).split()) == set(FILES)


def test_nothing_is_overwritten_unasked(project):
    project.write("README.md", "mine")
    project.write(".gitignore", "secrets.txt")
    (project.root / ".env.example").symlink_to("elsewhere")
    before = contents(project.root)
    run = project.flue("init")
    assert run.status == 0
    assert contents(project.root) == before | {"flue.config.toml": templates()["flue.config.toml"]}
    assert "it does not list .env" in run.stdout and "pytest" not in run.stdout


def test_force_replaces_files_but_not_through_links_and_keeps_ignore_rules(project):
    target = project.write("docs/notes.md", "mine")
    (project.root / "README.md").symlink_to(target)
    project.write(".gitignore", "secrets.txt")
    project.write("flue.config.toml", "not = [toml")
    for _ in range(2):
        assert project.flue("init", "--force").status == 0
        assert contents(project.root) == templates() | {".gitignore": b"secrets.txt\n" + templates()[".gitignore"]}
    assert target.read_text() == "mine"


@pytest.mark.parametrize("flags", [[], ["--force"]])
def test_settings_in_pyproject_are_not_shadowed(project, flags):
    project.write("pyproject.toml", '[tool.flue]\nmodel = "anthropic/any"')
    run = project.flue("init", *flags)
    assert not (project.root / "flue.config.toml").exists()
    assert "[tool.flue]" in run.stdout and '-m "Hello" --model flue/echo' in run.stdout


def test_the_settings_of_a_project_above_are_not_shadowed(project):
    project.write("pyproject.toml", '[tool.flue]\ndb = "shared.db"')
    run = project.flue("init", "inner")
    assert not (project.root / "inner/flue.config.toml").exists()
    assert str(project.root / "pyproject.toml") in run.stdout


def test_a_folder_that_cannot_be_made_is_an_error(project):
    run = project.flue("init", "agent.py/inside")
    assert (run.status, run.stdout) == (1, "")
    assert "cannot write agent.py/inside" in run.stderr


def test_the_wheel_built_from_the_sdist_holds_the_templates(project, tmp_path):
    build = [sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path / "dist", REPOSITORY]
    subprocess.run(build, check=True, capture_output=True)
    (wheel,) = (tmp_path / "dist").glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(site := tmp_path / "site")
    (metadata,) = site.glob("*.dist-info")
    assert set(os.listdir(site)) == {"flue", metadata.name}
    assert (site / "flue/py.typed").exists()
    assert "flue = flue.pytest_plugin" in (metadata / "entry_points.txt").read_text()
    assert contents(site / "flue/templates") == templates()

    (site / "flue/templates/README.md").write_text("from the wheel")
    assert project.flue("init", "demo", env={"PYTHONPATH": site}).status == 0
    assert (project.root / "demo/README.md").read_text() == "from the wheel"
    assert project.run(cwd=project.root / "demo", env=NO_MODEL | {"PYTHONPATH": site}).reply == "hi"
