"""A tool that keeps the GIL stops all Python code. The process still ends in time, with one envelope for each run."""

import signal
import time

import psutil
import pytest

from tests.support.batch import batch, by_line, jsonl, outcomes, start_batch
from tests.support.command import finish, is_running, wait_until
from tests.support.model import call, say

pytestmark = pytest.mark.slow  # each test waits out a frozen process

KEEP_THE_GIL = """
    import ctypes, threading

    def keep_the_gil():
        # Like a runaway regular expression, but it uses no CPU: the second call waits for the first one's lock.
        mutex = ctypes.create_string_buffer(128)
        ctypes.PyDLL(None).pthread_mutex_init(mutex, None)
        ctypes.PyDLL(None).pthread_mutex_lock(mutex)
        ctypes.PyDLL(None).pthread_mutex_lock(mutex)
"""
FREEZING = """
    import re

    def freeze():
        subprocess.Popen(["sh", "-c", "sleep 0.3; touch frozen"])
        keep_the_gil()

    async def block():
        re.match("(a+)+$", "a" * 99 + "b")

    def quick() -> str:
        return "ok"

    @agent
    def a():
        for function in (freeze, block, quick):
            use_tool(function)
"""
DRY = ("--model", "flue/echo")


@pytest.fixture(autouse=True)
def freezing(project):
    project.agent(KEEP_THE_GIL + FREEZING)
    project.tune("flue.cli.watchdog", _FROZEN_SECONDS=1.5)


def supervisors(process):
    found = []
    for other in psutil.process_iter(["cmdline"]):
        command = other.info["cmdline"] or []
        if str(process.pid) in command[4:5] and "supervisor_process.py" in command[3]:
            found.append(other)
    return found


def test_a_timeout_ends_a_frozen_run_with_its_envelope(project, model):
    model.script(call("freeze"), say("next"))
    run = project.run("--id", "c", "--timeout", "2", timeout=30)
    run.error("submission_timeout", "failed")
    assert (run.envelope["id"], run.envelope["usage"]["turns"], "in freeze" in run.stderr) == ("c", 1, True)
    assert project.run("--id", "c").reply == "next"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_a_frozen_run_with_its_envelope(project, number):
    process = project.start_run(*DRY, message="/freeze {}")
    wait_until((project.root / "frozen").exists)
    process.send_signal(number)
    finish(process, timeout=15).error("submission_aborted", "aborted")


@pytest.mark.parametrize(
    "handover", ["await asyncio.to_thread(keep_the_gil)", "threading.Thread(target=keep_the_gil).start()"]
)
def test_a_run_frozen_by_an_async_tools_thread_gets_its_envelope(project, handover):
    source = f"""
    async def hand_over():
        {handover}
        await asyncio.sleep(60)

    @agent
    def a(): use_tool(hand_over)
    """
    project.agent(KEEP_THE_GIL + source)
    project.run(*DRY, "--timeout", "1", message="/hand_over {}", timeout=30).error("submission_timeout", "failed")


def test_the_children_of_a_frozen_tool_end_with_the_run(project):
    project.agent("""
        import re

        def freeze():
            subprocess.Popen(["sh", "-c", "exec >log 2>&1; sleep 0.3; echo $$ >new; mv new pid; exec sleep 60"])
            re.match("(a+)+$", "a" * 99 + "b")

        @agent
        def a(): use_tool(freeze)
    """)
    process = project.start_run(*DRY, message="/freeze {}")
    wait_until((project.root / "pid").exists)
    process.send_signal(signal.SIGTERM)
    finish(process, timeout=15).error("submission_aborted", "aborted")
    wait_until(lambda: not is_running(int((project.root / "pid").read_text())))


def test_a_run_that_thaws_too_late_prints_no_second_envelope(project):
    project.agent("""
        import ctypes

        def nap():
            ctypes.PyDLL(None).sleep(3)  # which keeps the GIL

        @agent
        def a(): use_tool(nap)
    """)
    project.tune("flue.cli.watchdog", _FROZEN_SECONDS=0.5, BLOCKED_SECONDS=60, _LAST_WORDS_SECONDS=60)
    run = project.run(*DRY, "--timeout", "1", message="/nap {}", timeout=30)
    assert "interpreter lock" in run.error("submission_timeout")


def test_a_timeout_ends_a_frozen_batch_with_an_envelope_for_each_line(project):
    messages = ["/quick {}", "/freeze {}", "waits"]
    text = jsonl(*({"message": message, "id": "c", "meta": message} for message in messages))
    run = batch(project, text, *DRY, "--timeout", "2", timeout=30)
    assert (run.status, outcomes(run)) == (1, ["ok", "submission_timeout", "submission_interrupted"])
    assert [envelope["meta"] for envelope in by_line(run).values()] == messages


def test_a_signal_ends_a_frozen_batch(project):
    process = start_batch(project, jsonl("/freeze {}"), *DRY)
    wait_until((project.root / "frozen").exists)
    process.terminate()
    run = finish(process, timeout=15)
    assert (run.envelope["line"], run.envelope["outcome"]) == (1, "aborted")


def test_an_async_tool_that_blocks_past_its_timeout_fails_only_its_line(project):
    run = batch(project, jsonl("/block {}", "next"), *DRY, "--timeout", "1", "--concurrency", "1", timeout=30)
    assert outcomes(run) == ["submission_timeout", "next"]


def test_a_batch_outlives_the_deadlines_of_its_finished_lines(project, model):
    model.script(lambda request: say("ok", delay=0.4) if request["messages"][-1]["role"] == "tool" else call("quick"))
    run = batch(project, jsonl(*["a"] * 12), "--timeout", "2", "--concurrency", "1")
    assert outcomes(run) == ["ok"] * 12


def test_a_batch_that_is_suspended_past_a_timeout_goes_on(project, model):
    model.script(call("quick"), say("late", delay=60), say("ok"))
    process = start_batch(project, jsonl("a", "b"), "--timeout", "2", "--concurrency", "1", process_group=0)
    wait_until(lambda: len(model.requests) == 2)
    process.send_signal(signal.SIGTSTP)
    time.sleep(4)
    assert psutil.Process(process.pid).status() == psutil.STATUS_STOPPED
    process.send_signal(signal.SIGCONT)
    assert outcomes(finish(process)) == ["submission_timeout", "ok"]


def test_a_run_without_sync_code_has_no_supervisor(project, model):
    model.script(say("late", delay=60))
    process = project.start_run()
    wait_until(lambda: model.requests)
    assert supervisors(process) == []


def test_the_supervisor_ends_with_a_killed_run(project, model):
    model.script(call("quick"), say("late", delay=60))
    process = project.start_run()
    (supervisor,) = wait_until(lambda: len(model.requests) == 2 and supervisors(process))
    process.kill()
    assert finish(process, timeout=15).stdout == ""
    wait_until(lambda: not is_running(supervisor.pid))


def test_a_run_prints_its_envelope_itself_if_the_supervisor_is_killed(project, model):
    killed = project.root / "killed"
    model.script(call("quick"), lambda request: wait_until(killed.exists) and say("ok"))
    process = project.start_run()
    (supervisor,) = wait_until(lambda: len(model.requests) == 2 and supervisors(process))
    supervisor.kill()
    wait_until(lambda: not is_running(supervisor.pid))
    killed.touch()
    assert finish(process).reply == "ok"
