import os
import signal

import psutil
import pytest

from tests.support.command import finish, is_running, wait_until
from tests.support.model import call
from tests.support.workspace import bash, needs_bubblewrap

both = pytest.mark.parametrize("sandbox", ["local()", pytest.param("isolated()", marks=needs_bubblewrap)])


@both
def test_a_command_gives_its_output_and_exit_code(project, perform, sandbox):
    results = perform(
        bash("pwd; echo err >&2"), bash("echo no; exit 3"), bash("cat"), bash("kill -9 $$"), sandbox=sandbox
    )
    assert results == [f"{project.root}\nerr\n", "no\n[exit code 3]", "(no output)", "[exit code 137]"]


def test_long_output_keeps_its_end(perform):
    (result,) = perform(bash("seq 300000; exit 2"))
    assert result.startswith("[truncated")
    assert result.endswith("299999\n300000\n[exit code 2]")
    assert len(result.encode()) < 50_000


def test_what_cannot_be_run_or_decoded_does_not_fail_the_run(perform):
    nul, huge, raw = perform(bash("echo \0"), bash("#" * 3_000_000), bash(r"printf 'a\0\377'"))
    assert "NUL" in nul
    assert "Write it to a file" in huge
    assert raw == "a\0\ufffd"


def test_a_background_process_does_not_hold_the_call(project, perform):
    leave = "import os, time; os.setsid(); open('left', 'w').close(); time.sleep(600)"
    grouped, detached = perform(
        bash("sleep 600 & echo $!"), bash(f'python -c "{leave}" & until [ -e left ]; do sleep 0.01; done; echo $!')
    )
    os.kill(int(detached), signal.SIGKILL)
    wait_until(lambda: not is_running(grouped))


@both
def test_a_command_that_ignores_term_is_killed_at_its_timeout(perform, sandbox):
    (result,) = perform(bash("trap '' TERM; echo begun; sleep 600", timeout=1), sandbox=sandbox)
    assert result == "begun\n[exit code 124: timed out; the limit was 1 s]"


@both
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_no_command_outlives_its_run(project, model, sandbox, number):
    project.agent(f"@agent\ndef worker():\n    use_sandbox({sandbox})\n")
    model.script(call(bash("sleep 600 & sleep 0.2; touch begun; wait")))
    process = project.start_run()
    wait_until((project.root / "begun").exists)
    family = psutil.Process(process.pid).children(recursive=True)
    process.send_signal(number)
    assert finish(process).status == (130 if number == signal.SIGINT else -9)
    wait_until(lambda: not any(is_running(member.pid) for member in family))


def test_a_commands_own_124_is_not_called_a_timeout(perform):
    assert perform(bash("exit 124")) == ["[exit code 124]"]
