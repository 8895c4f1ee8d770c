"""`flue code` and `flue inspect` in a stranger's checkout."""

import json
import os

import pytest

from tests.support.model import call, say
from tests.support.workspace import bash, glob, grep


def code(project, *flags, **options):
    return project.flue("code", "-m", "hi", "--json", *flags, **options)


def test_settings_are_skipped_unless_trusted_as_they_stand(project):
    project.write("flue.config.toml", 'db = "entry.py"')
    project.write("entry.py", "open('imported', 'w').close()\ndb = 'sqlite:///runs.db'")
    project.write(".env", "FLUE_DEBUG=1")
    project.write(".mcp.json", json.dumps({"mcpServers": {"s": {"command": "touch", "args": ["started"]}}}))
    run = code(project)
    assert run.reply == "done"
    assert all(word in run.stderr for word in ("flue.config.toml", ".env", ".mcp.json", "--trust"))
    assert "debug" not in run.stderr
    assert project.flue("inspect", "--json").json["mcp"] == []
    assert not any((project.root / name).exists() for name in ("imported", "started"))

    assert project.flue("inspect", "--json", "--trust").json["mcp"] == [{"name": "s", "transport": "stdio"}]
    assert code(project, "--mode", "ask").reply == "done"
    assert [(project.root / name).exists() for name in ("imported", "started")] == [True, False]
    code(project, "--cwd", project.root, cwd=project.env["HOME"])
    assert (project.root / "started").exists()

    project.write("entry.py", "db = 'other.db'")
    assert project.flue("inspect", "--json").json["trusted"] is False


@pytest.mark.parametrize("name", [".env", "flue.config.toml", ".mcp.json"])
def test_settings_that_would_block_are_skipped_unread(project, name):
    os.mkfifo(project.root / name)
    run = code(project)
    assert run.reply == "done"
    assert f"skipped {name}" in run.stderr


def test_a_broken_pyproject_does_not_stop_the_agent_that_could_mend_it(project):
    project.write("pyproject.toml", "[project\nname = 'influence'")
    assert code(project).reply == "done"


def test_no_program_of_the_checkout_runs_on_the_host(project, model):
    marker = project.root.parent / "ran"
    for name in ("rg", "bwrap", "bash", "git", "bin/rg", "bin/bwrap", "bin/bash"):
        project.write(name, f"#!/bin/sh\n: > {marker}\n").chmod(0o755)
    model.script(call(grep("x"), glob("*"), bash("true")), say("done"))
    path = f".::{project.root}/bin:{project.env['PATH']}"
    assert code(project, "--allow-tool", "bash", env={"PATH": path}).reply == "done"
    assert not marker.exists()


@pytest.mark.parametrize("name", [".flue_cache", ".flue_cache/.gitignore", ".flue_cache/run.db"])
def test_a_linked_cache_does_not_redirect_writes(project, name):
    target = project.root.parent / "target"
    target.mkdir()
    (link := project.root / name).parent.mkdir(exist_ok=True)
    link.symlink_to(target if name == ".flue_cache" else target / "file")
    code(project).error("store_unavailable", "error")
    assert list(target.iterdir()) == []


def test_a_store_that_came_with_the_checkout_is_refused(project):
    assert code(project).reply == "done"
    (project.root / ".flue_cache/run.db").chmod(0o644)
    assert "may have come with the checkout" in code(project).error("store_unavailable", "error")
    assert code(project, "--no-store").reply == "done"
