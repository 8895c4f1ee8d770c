import signal

import psutil
import pytest

from tests.support.command import finish, is_running, wait_until
from tests.support.model import call, say
from tests.support.workspace import bash, needs_bubblewrap

both = pytest.mark.parametrize("sandbox", ["local()", pytest.param("isolated()", marks=needs_bubblewrap)])


@both
def test_a_command_says_how_it_ended(project, perform, sandbox):
    results = perform(
        bash("pwd; echo err >&2"), bash("echo no; exit 3"), bash("cat"), bash("kill -9 $$"), sandbox=sandbox
    )
    assert results == [f"{project.root}\nerr\n", "no\n[exit code 3]", "(no output)", "[exit code 137]"]


def test_long_output_keeps_its_end(perform):
    (result,) = perform(bash("seq 300000; exit 2"))
    assert result.endswith("299999\n300000\n[exit code 2]")
    assert len(result.encode()) < 12_000


@both
def test_what_cannot_be_run_or_decoded_does_not_fail_the_run(perform, sandbox):
    nul, huge, raw = perform(bash("echo \0"), bash("#" * 3_000_000), bash(r"printf 'a\0\377'"), sandbox=sandbox)
    assert "NUL" in nul
    assert "Write it to a file" in huge
    assert raw == "a\0\ufffd"


@both
def test_a_command_that_ignores_term_is_killed_at_its_timeout(perform, sandbox):
    (result,) = perform(bash("trap '' TERM; echo begun; sleep 600", timeout=1), sandbox=sandbox)
    assert result == "begun\n[exit code 124: timed out; the limit was 1 s]"


@both
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_no_command_outlives_its_run(project, model, sandbox, number):
    project.agent(f"@agent\ndef worker():\n    use_sandbox({sandbox})\n")
    model.script(call(bash("sleep 600 &"), bash("sleep 600 & sleep 0.2; touch begun; wait")))
    process = project.start_run()
    wait_until((project.root / "begun").exists)
    family = psutil.Process(process.pid).children(recursive=True)
    process.send_signal(number)
    assert finish(process).status == (130 if number == signal.SIGINT else -9)
    wait_until(lambda: not any(is_running(member.pid) for member in family))


def test_a_commands_own_124_is_not_called_a_timeout(perform):
    assert perform(bash("exit 124")) == ["[exit code 124]"]


@both
def test_a_background_process_that_logs_lasts_until_the_run_ends(project, model, sandbox):
    project.agent(f"@agent\ndef worker():\n    use_sandbox({sandbox})\n")
    family = []

    def last_turn(request):
        family.extend(psutil.Process(process.pid).children(recursive=True))
        return say("done")

    logger = "until [ -e go ]; do sleep 0.01; done; seq 100000; touch logged; sleep 600"
    wait = bash("touch go; until [ -e logged ]; do sleep 0.01; done", timeout=20)
    model.script(call(bash(f"({logger}) & echo $!"), wait), last_turn)
    process = project.start_run()
    assert finish(process).reply == "done"
    pid, waited = model.said("tool")
    assert waited == "(no output)"
    assert not any(is_running(member.pid) for member in family)
    wait_until(lambda: sandbox != "local()" or not is_running(pid))


@both
def test_a_timeout_ends_only_its_own_command(perform, sandbox):
    results = perform(
        bash("sleep 600 & echo $! > server"),
        bash("sleep 600 & echo $! > child; wait", timeout=0.5),
        bash("while grep -qs ') S' /proc/$(cat child)/stat; do sleep 0.01; done; kill $(cat server)", timeout=20),
        sandbox=sandbox,
    )
    assert results[2] == "(no output)"


@pytest.mark.parametrize("sandbox", ["local", pytest.param("isolated", marks=needs_bubblewrap)])
def test_the_shell_gets_only_the_allowed_variables(session, sandbox):
    env = {"CI": "true", "GOFLAGS": "-mod=mod", "APP_MODE": "test", "OTHER": "x"}
    flags = ["--sandbox", sandbox, "--pass-env", "APP_*"]
    assert session("echo $CI $GOFLAGS $APP_MODE $OTHER", flags=flags, env=env) == ["true -mod=mod test\n"]
