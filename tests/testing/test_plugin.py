import subprocess
import sys


def run_pytest(project, source):
    project.write("test_it.py", source)
    command = [sys.executable, "-m", "pytest", "-q", "-p", "flue", "-W", "error"]
    env = project.env | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    done = subprocess.run(command, cwd=project.root, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_an_unrelated_suite_sees_no_change(project):
    source = """
        import os, sys

        def test_unrelated(request):
            assert {name for name in sys.modules if name.startswith("flue")} == {"flue", "flue.pytest_plugin"}
            assert not {"msgspec", "click", "asyncio"} & sys.modules.keys()
            assert "FLUE_DB" not in os.environ
            assert request.fixturenames == ["request"]
    """
    run_pytest(project, source)


def test_the_fixtures_keep_a_test_from_the_provider_and_the_store(project, model):
    source = """
        import subprocess, pytest, flue
        from agent import hello

        @pytest.mark.parametrize("again", [1, 2])
        def test_each_test_starts_afresh(flue_model, again):
            flue_model.add("one", "two")
            assert flue.run(hello, "hi", id="c", model="openai-compatible/paid").created
            assert not flue.run(hello, "hi", id="c").created
            with pytest.raises(flue.FlueError, match="run out"):
                flue.run(hello, "hi")

        def test_a_child_process_shares_the_scratch_store(flue_store):
            subprocess.run(["flue", "run", "agent.py", "-m", "hi", "--id", "c", "--model", "flue/echo"], check=True)
            assert flue_store.exists()
            result = flue.run(hello, "hi", id="c", model="flue/echo")
            assert (result.created, result.message) == (False, "hi")
    """
    run_pytest(project, source)
    assert model.requests == []
    assert not (project.root / ".flue_cache").exists()
