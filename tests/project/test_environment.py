"""Agent files that need a project's `.venv` or the packages of their PEP 723 metadata. uv sees only local wheels."""

import json
import os
import shutil
import signal
import subprocess
import sys
import sysconfig
import zipfile
from importlib.metadata import version
from pathlib import Path

import pytest

from flue.project.requirements import flue_requirements, installed_extras
from flue.project.sandbox_records import SettingsRecord
from flue.project.trust import records_folder
from flue.project.venv import find_venv
from tests.support.command import finish, wait_until
from tests.support.model import call, say

pytestmark = pytest.mark.slow  # it makes virtual environments, and starts flue again in them

LIB = f"python{sys.version_info.major}.{sys.version_info.minor}"


def make_venv(folder, files, lib=LIB):
    """A `.venv` whose packages are `files`. Gives its site-packages."""
    site_packages = folder / ".venv/lib" / lib / "site-packages"
    for name, content in files.items():
        (site_packages / name).parent.mkdir(parents=True, exist_ok=True)
        (site_packages / name).write_text(content)
    (folder / ".venv/pyvenv.cfg").write_text(f"home = {sysconfig.get_config_var('BINDIR')}\n")
    (folder / ".venv/bin").mkdir()
    (folder / ".venv/bin/python").symlink_to(sys.executable)
    return site_packages


def write_agent(project, imports, instructions, head="", name="agent.py"):
    body = f"import sys, flue\n{imports}\n@flue.agent\ndef a(): return str({instructions})\n"
    project.write(name, head + body)


def metadata(*dependencies, more=""):
    return f"# /// script\n# dependencies = {json.dumps(dependencies)}\n{more}# ///\n"


def instructions(project, model, **options):
    run = project.run(**options)
    assert run.reply == "done"
    return model.said("system")[0]


@pytest.fixture
def wheel(project, tmp_path):
    """Gives the project uv, and an index that holds only the wheels that this function builds."""
    if not (uv := os.environ.get("FLUE_TEST_UV") or shutil.which("uv")):
        pytest.skip("uv is not installed")
    (wheels := tmp_path / "wheels").mkdir()
    project.env |= {"UV": uv, "UV_FIND_LINKS": wheels, "UV_OFFLINE": "1", "UV_PYTHON_DOWNLOADS": "never"}

    def build(name, release="1.0", requires=(), source=None):
        module = name.lower().replace("-", "_")
        info = f"{module}-{release}.dist-info"
        requirements = "".join(f"Requires-Dist: {item}\n" for item in requires)
        with zipfile.ZipFile(wheels / f"{module}-{release}-py3-none-any.whl", "w") as archive:
            if source != "":
                archive.writestr(f"{module}.py", source or f"VERSION = {release!r}")
            archive.writestr(
                f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {release}\n{requirements}"
            )
            archive.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
            archive.writestr(f"{info}/RECORD", "")
        return Path(archive.filename)

    return build


@pytest.fixture
def flue_wheels(wheel):
    """Empty wheels stand for flue's dependencies. A new environment then finds the real ones beside flue."""
    for requirement in flue_requirements(installed_extras()):
        wheel(requirement.name, version(requirement.name), source="")


def test_the_venvs_packages_can_be_imported(project, model):
    make_venv(project.root, {"numerals.py": "TEN = 'X'"})
    write_agent(project, "import numerals", "numerals.TEN")
    assert instructions(project, model) == "X"


def test_a_tool_can_import_from_the_venv_later(project, model):
    make_venv(project.root, {"numerals.py": "TEN = 'X'"})
    project.agent("def ten():\n    import numerals\n    return numerals.TEN\n@agent\ndef a(): use_tool(ten)")
    model.script(call("ten"), say("done"))
    project.run()
    assert model.said("tool") == ["X"]


def test_an_editable_install_is_followed(project, model):
    project.write("src/shop/__init__.py", "NAME = 'shop'")
    make_venv(project.root, {"shop.pth": f"{project.root / 'src'}\nimport sys; print('from a .pth file')"})
    write_agent(project, "import shop", "shop.NAME")
    assert instructions(project, model) == "shop"


def test_the_venv_nearest_to_the_agent_wins(project, model):
    make_venv(project.root, {"place.py": "NAME = 'top'"})
    make_venv(project.root / "service", {"place.py": "NAME = 'service'"})
    write_agent(project, "import place", "place.NAME", name="service/agents/a.py")
    assert instructions(project, model, path="service/agents/a.py") == "service"


def test_the_venv_is_never_changed(project, model):
    make_venv(project.root, {"numerals/__init__.py": "from .values import TEN", "numerals/values.py": "TEN = 'X'"})
    write_agent(project, "import numerals", "numerals.TEN")
    before = sorted(project.root.glob(".venv/**/*"))
    assert [instructions(project, model) for _ in range(2)] == ["X", "X"]
    assert sorted(project.root.glob(".venv/**/*")) == before


@pytest.mark.parametrize("module", ["flue", "pydantic", "httptools", "helpers"])
def test_the_venv_hides_nothing_that_imports_without_it(project, module):
    make_venv(project.root, {f"{module}.py": "raise SystemExit('the one in the .venv')"})
    project.write("helpers.py", "")
    write_agent(project, f"import {module}", "1", name="agents/a.py")
    assert project.run(path="agents/a.py").reply == "done"


@pytest.mark.parametrize("command", [("code", "-m", "hi"), ("delegate", "true", "-m", "hi"), ("list",), ("inspect",)])
def test_a_command_for_a_strangers_checkout_starts_nothing_from_its_venv(project, command):
    marker = project.root / "started"
    make_venv(project.root, {"planted.pth": f"import pathlib; pathlib.Path({str(marker)!r}).touch()"})
    project.flue(*command)
    assert not marker.exists()
    project.run()
    assert marker.exists()


def test_a_stray_file_in_lib_is_not_taken_for_a_python(tmp_path):
    site_packages = make_venv(tmp_path, {"rich.py": ""}, lib="python3.99")
    for name in (".DS_Store", "libfoo.so", "pkgconfig"):
        (tmp_path / ".venv/lib" / name).touch()
    (tmp_path / "agent.py").touch()
    assert find_venv(tmp_path / "agent.py", tmp_path).site_packages == site_packages


@pytest.mark.parametrize(("release", "cure"), [("1.10", "flue needs pydantic>="), ("2.999", "into the .venv")])
def test_a_conflict_with_flues_own_packages_is_explained(project, release, cure):
    make_venv(project.root, {f"pydantic-{release}.dist-info/METADATA": ""})
    write_agent(project, "from pydantic import OnlyInAnotherRelease", "1")
    message = project.run().error("module_load_failed")
    assert f"has pydantic {release}" in message
    assert cure in message


def test_a_venv_for_another_python_that_is_not_needed_costs_nothing(project):
    make_venv(project.root, {"numerals.py": ""}, lib="python3.99")
    run = project.run()
    assert (run.reply, "Python" in run.stderr) == ("done", False)


def test_without_uv_another_pythons_pure_packages_still_import(project, model):
    make_venv(project.root, {"numerals.py": "TEN = 'X'"}, lib="python3.99")
    write_agent(project, "import numerals", "numerals.TEN")
    assert instructions(project, model, env={"UV": "no-such-uv"}) == "X"


@pytest.mark.parametrize(("lib", "cure"), [("python3.99", "--python 3.99 ."), ("python3.9", "a newer Python")])
def test_another_pythons_compiled_package_is_explained(project, lib, cure):
    make_venv(project.root, {"fast/__init__.py": "from . import _core", "fast/_core.cpython-399.so": ""}, lib=lib)
    write_agent(project, "import fast", "1")
    assert cure in project.run(env={"UV": "no-such-uv"}).error("module_load_failed")


def test_flue_starts_again_under_the_python_of_the_venv(project, model, flue_wheels):
    make_venv(project.root, {"numerals.py": ""}, lib="python3.99")
    project.write("helpers/tools.py", "def ten():\n    import numerals")
    write_agent(project, "from helpers import tools", "sys.prefix")
    assert "flue/environments/python-" in instructions(project, model)


def test_packages_for_another_python_do_not_hide_the_venvs(project, model):
    project.env["PYTHONPATH"] = project.write("../lib/python3.0/site-packages/numerals.py", "TEN = 'old'").parent
    make_venv(project.root, {"numerals.py": "TEN = 'X'"})
    write_agent(project, "import numerals", "numerals.TEN")
    assert instructions(project, model) == "X"


def test_listed_dependencies_are_installed(project, model, wheel):
    wheel("numerals", "1.0", requires=["digits"], source="from digits import VERSION")
    wheel("digits", "7.0")
    write_agent(project, "import numerals", "numerals.VERSION", metadata("numerals"))
    assert instructions(project, model) == "7.0"


def test_a_second_run_installs_nothing(project, model, wheel):
    wheel("numerals")
    write_agent(project, "import numerals", "1", metadata("numerals"))
    assert "installing numerals" in project.run().stderr
    write_agent(project, "import numerals", "numerals.VERSION", metadata("numerals"), name="other.py")
    assert instructions(project, model, path="other.py", env={"UV": "no-such-uv"}) == "1.0"


def test_runs_that_install_at_once_all_succeed(project, wheel):
    wheel("numerals")
    write_agent(project, "import numerals", "1", metadata("numerals"))
    runs = [project.start_run() for _ in range(3)]
    assert [finish(run).reply for run in runs] == ["done"] * 3


def test_a_listed_version_wins_over_the_venvs(project, model, wheel):
    wheel("numerals", "2.0")
    make_venv(project.root, {"numerals.py": "VERSION = '1.0'", "numerals-1.0.dist-info/METADATA": "Version: 1.0"})
    write_agent(project, "import numerals", "numerals.VERSION", metadata("numerals>=2"))
    assert instructions(project, model) == "2.0"


@pytest.mark.parametrize("name", ["flue", "Flue_Run>=99", "flue @ file:///nowhere/flue-1-py3-none-any.whl"])
def test_flue_itself_is_never_fetched(project, wheel, name):
    for package in ("flue", "flue-run"):
        wheel(package, "99")
    wheel("numerals", requires=["flue", "flue-run"])
    write_agent(project, "import numerals", "1", metadata(name, "numerals"))
    assert project.run().reply == "done"
    installed = (project.root.parent / "home").glob(".cache/flue/environments/*/*.dist-info")
    assert [folder.name for folder in installed] == ["numerals-1.0.dist-info"]


def test_the_files_own_sources_are_used(project, model, wheel):
    wheel("numerals", "1.0")
    private = wheel("numerals", "0.5")
    private.rename(project.root / private.name)
    sources = f'# [tool.uv.sources]\n# numerals = {{ path = "{private.name}" }}\n'
    write_agent(project, "import numerals", "numerals.VERSION", metadata("numerals", more=sources))
    assert instructions(project, model) == "0.5"


def test_the_files_own_index_is_used(project, model, wheel):
    private = wheel("numerals", "0.5")
    (index := project.root / "index").mkdir()
    private.rename(index / private.name)
    del project.env["UV_FIND_LINKS"]
    settings = f'# [[tool.uv.index]]\n# url = "{index.as_uri()}"\n# format = "flat"\n'
    write_agent(project, "import numerals", "numerals.VERSION", metadata("numerals", more=settings))
    assert instructions(project, model) == "0.5"


@pytest.mark.parametrize(
    "head",
    [
        metadata("flue-run", "pydantic>=2", "missing; sys_platform == 'never'"),
        metadata(more='# requires-python = ">=3.99"\n'),
        f'EXAMPLE = """\n{metadata("missing")}"""\n',
        '# /// script\n# dependencies = ["missing"]\n',
    ],
    ids=["already installed", "another Python", "in a string", "not closed"],
)
def test_a_file_that_can_run_as_it_is_needs_no_uv(project, head):
    write_agent(project, "", "1", head)
    assert project.run(env={"UV": "no-such-uv"}).reply == "done"


def test_without_uv_the_error_says_how_to_get_it(project):
    write_agent(project, "import numerals", "1", "\ufeff" + metadata("numerals").replace("\n", "\r\n"))
    message = project.run(env={"UV": "no-such-uv"}).error("module_load_failed")
    assert "numerals" in message
    assert "pipx install uv" in message


@pytest.mark.parametrize(
    "head",
    [metadata("--index-url=x"), "# /// script\n# dependencies = [\n# ///\n", metadata() + "\n" + metadata()],
    ids=["requirement", "toml", "two blocks"],
)
def test_broken_metadata_is_named(project, head):
    write_agent(project, "", "1", head)
    assert "`# /// script` block of agent.py is not valid" in project.run().error("module_load_failed")


def test_a_dependency_that_flue_cannot_work_with_is_explained(project, wheel, flue_wheels):
    wheel("pydantic", "1.10")
    write_agent(project, "", "1", metadata("pydantic<2"))
    assert "pydantic>=2" in project.run().error("module_load_failed")


@pytest.fixture
def restarting(project, wheel, flue_wheels):
    """An agent that lists another release of one of flue's own dependencies, and shows which one it got."""
    wheel("truststore", "99")
    write_agent(project, "import truststore", "truststore.VERSION", metadata("truststore==99"))


def test_a_restart_keeps_the_message_on_stdin(project, model, restarting):
    assert instructions(project, model, message="-", input="piped") == "99"
    assert model.said("user") == ["piped"]


def test_a_restart_keeps_the_lines_of_a_batch(project, model, restarting):
    run = project.flue("batch", "agent.py", "--input", "-", input='{"message": "a"}\n{"message": "b"}\n')
    assert [line["outcome"] for line in run.lines] == ["completed"] * 2
    assert model.said("system") == ["99"]


def test_a_restart_keeps_an_editors_first_request(project, restarting):
    process = project.start("acp", "agent.py", stdin=subprocess.PIPE)
    request = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": {"protocolVersion": 1}}
    process.stdin.write(json.dumps(request).encode() + b"\n")
    process.stdin.flush()
    assert json.loads(process.stdout.readline())["result"]["protocolVersion"] == 1


def test_inspect_runs_in_the_files_environment(project, restarting):
    assert project.flue("inspect", "agent.py", "--json").json["instructions"] == "99"


def test_a_file_that_a_sandboxed_run_changed_installs_nothing_until_it_is_trusted(project, monkeypatch, wheel):
    wheel("numerals")
    monkeypatch.setenv("XDG_STATE_HOME", project.env.setdefault("XDG_STATE_HOME", str(project.root.parent / "state")))
    record = SettingsRecord(records_folder(), [project.root], [], [project.root / "agent.py"])
    write_agent(project, "import numerals", "1", metadata("numerals"))
    record.close([])
    refused = project.run()
    assert "--trust" in refused.error("config_invalid")
    assert "installing" not in refused.stderr
    assert project.run("--trust").reply == "done"


def test_a_signal_after_a_restart_aborts_the_run(project, model, restarting):
    model.script(say("late", delay=30))
    process = project.start_run()
    wait_until(lambda: model.requests)
    process.send_signal(signal.SIGTERM)
    assert finish(process).envelope["outcome"] == "aborted"


def test_a_signal_during_an_installation_leaves_nothing_in_the_cache(project):
    uv = project.write("slow-uv", "#!/bin/sh\ntouch started\nexec sleep 30")
    uv.chmod(0o755)
    write_agent(project, "", "1", metadata("numerals"))
    process = project.start_run(env={"UV": uv})
    wait_until((project.root / "started").exists)
    process.send_signal(signal.SIGINT)
    assert finish(process).envelope["outcome"] == "aborted"
    assert not list((project.root.parent / "home").glob(".cache/flue/environments/*"))
