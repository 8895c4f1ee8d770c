import signal

import pytest

from tests.acp.client.scripting import HANG, ask, python, request, say, start, update
from tests.support.command import finish, is_running, wait_until

STUBBORN = python(
    "import signal\n"
    "signal.signal(signal.SIGTERM, signal.SIG_IGN)\n"
    "for alone in (False, True):\n"
    "    log({'pid': subprocess.Popen(['sleep', '600'], start_new_session=alone).pid})"
)


def assert_all_gone(fake):
    assert len(fake.logged("pid")) == 3
    wait_until(lambda: not any(map(is_running, fake.logged("pid"))), 5)


def test_noise_a_full_stderr_and_a_huge_line_do_no_harm(fake):
    noise = python("print('Welcome!\\n[1]\\n', flush=True); sys.stderr.write('e' * 2**18)")
    fake.script(say("x" * 2**21), initialize=[noise])
    done = fake.delegate()
    assert (done.reply == "x" * 2**21, "Welcome!" in done.stderr) == (True, True)


def test_strange_messages_do_no_harm(fake):
    fake.script(
        request("craft/drainMidTurnQueue"),
        request("terminal/create", command="ls"),
        {"notify": "vendor/notice"},
        update("from_the_future"),
        update("plan", entries=7),
        {"update": None},
        say("another session's") | {"session": "other"},
        say("half \ud83d \x1b[2Jok"),
        initialize=[request("vendor/hello"), ask()],
    )
    done = fake.delegate("--approval", "allow")
    assert done.reply == "half \ufffd \x1b[2Jok"
    assert [answer.get("code") or answer["outcome"] for answer in fake.answers] == [
        -32601,
        {"outcome": "cancelled"},
        -32601,
        -32601,
    ]
    assert ("Traceback" in done.stderr, "\x1b" in done.stderr) == (False, False)


@pytest.mark.parametrize(("stage", "type"), [("initialize", "harness_unavailable"), ("prompt", "harness_failed")])
def test_a_harness_that_dies_is_reported_with_its_last_words(fake, stage, type):
    dying = [
        python("subprocess.Popen(['sleep', '600']); sys.stderr.write('bad key ' + os.environ['A_KEY']); sys.exit(3)")
    ]
    fake.script(say("So far"), *dying, initialize=dying if stage == "initialize" else [])
    message = fake.delegate(env={"A_KEY": "sk-0123456789"}).error(type)
    assert ("exit status 3" in message, "bad key [masked]" in message) == (True, True)


def test_the_handshake_has_a_time_limit_of_its_own(fake):
    fake.script(initialize=[HANG])
    message = fake.delegate(env={"FLUE_HARNESS_START_TIMEOUT": "0.3"}).error("harness_unavailable")
    assert "FLUE_HARNESS_START_TIMEOUT" in message


@pytest.mark.parametrize(
    ("methods", "type", "words"),
    [
        ({"initialize": [{"result": {"protocolVersion": 2}}]}, "harness_unavailable", "version 2"),
        ({"new": [{"error": {"code": -32000, "message": "Authentication required"}}]}, "harness_unavailable", "log in"),
        ({"new": [{"result": {}}]}, "harness_failed", "session id"),
        (
            {"prompt": [{"error": {"code": -32603, "message": "Internal", "data": {"details": "HTTP 400"}}}]},
            "harness_failed",
            "HTTP 400",
        ),
    ],
)
def test_a_harness_that_refuses_says_why(fake, methods, type, words):
    fake.script(**methods)
    assert words in fake.delegate().error(type)


def test_nothing_outlives_a_run_that_ends_well(fake):
    fake.script(STUBBORN, say("ok"))
    assert fake.delegate().reply == "ok"
    assert_all_gone(fake)


def test_minutes_are_the_runs_time_limit(fake):
    lines = fake.project.flue(*fake.arguments("--minutes", "1.5", "-d", "event-stream")).lines
    assert [line["timeout"] for line in lines if line.get("type") == "opened"] == [90]


def test_a_timeout_ends_the_whole_process_tree(fake):
    for seconds in ("0.6", "3", "15"):  # the time that it needs to get to its command depends on the machine
        fake.script(STUBBORN, start(rawInput={"command": "sleep"}), HANG)
        done = fake.delegate("--minutes", "10", "--timeout-secs", seconds)
        done.error("submission_timeout", "failed")
        if fake.logged("hanging"):
            break
    assert done.json["harness"]["sessionId"]
    assert_all_gone(fake)


@pytest.mark.parametrize(
    ("number", "stage"), [(signal.SIGINT, "prompt"), (signal.SIGTERM, "initialize"), (signal.SIGHUP, "new")]
)
def test_a_signal_ends_the_whole_process_tree(fake, number, stage):
    fake.script(**{stage: [STUBBORN, HANG]})
    process = fake.project.start(*fake.arguments("--json"))
    wait_until(lambda: fake.logged("hanging"))
    process.send_signal(number)
    finish(process).error("submission_aborted", "aborted")
    assert_all_gone(fake)


def test_a_session_can_be_resumed_after_ctrl_c(fake):
    fake.script(start(rawInput={"a": 1}), {"await": "session/cancel"}, {"result": {"stopReason": "cancelled"}})
    process = fake.project.start(*fake.arguments("--json"))
    wait_until(lambda: fake.received("session/prompt"))
    process.send_signal(signal.SIGINT)
    session = finish(process).envelope["harness"]["sessionId"]
    assert fake.received("session/cancel") == [{"sessionId": session}]
    fake.script(say("back"))
    assert fake.delegate("--resume", "last").envelope["harness"]["sessionId"] == session


def test_the_next_message_works_after_flue_is_killed(fake):
    fake.script(ask(HANG))
    process = fake.project.start(*fake.arguments("--id", "a", "--approval", "allow"))
    wait_until(lambda: fake.logged("hanging"))
    process.kill()
    wait_until(lambda: not is_running(fake.logged("pid")[0]))
    fake.script(say("back"))
    assert (fake.delegate("--id", "a").reply, len(fake.received("session/load"))) == ("back", 1)
