"""Signals, timeouts and the exit."""

import gzip
import signal
import time

import pytest

from tests.support.command import finish, is_running, wait_until
from tests.support.model import call, chunk, say, turn

pytestmark = pytest.mark.slow  # each test waits out a deadline

STUCK = """
    def ready(pid=0):
        pathlib.Path("pid").write_text(str(pid))
        pathlib.Path("ready").touch()

    def sleep():
        ready(subprocess.Popen(["sleep", "600"]).pid)
        time.sleep(600)

    async def block():
        sleep()

    async def stubborn():
        ready()
        while True:
            try:
                await asyncio.sleep(600)
            except asyncio.CancelledError:
                pass

    def quick() -> str:
        return "kept"

    @agent
    def stuck():
        for function in (sleep, block, stubborn, quick):
            use_tool(function)
"""


def stop(project, process, number=signal.SIGINT):
    wait_until((project.root / "ready").exists)
    process.send_signal(number)
    return finish(process, timeout=15)


@pytest.mark.parametrize(
    ("tool", "number"),
    [("sleep", signal.SIGINT), ("sleep", signal.SIGTERM), ("sleep", signal.SIGHUP), ("block", signal.SIGINT)],
)
def test_a_signal_aborts_a_stuck_tool_in_a_way_that_can_be_continued(project, model, tool, number):
    project.agent(STUCK)
    model.script(call("quick", tool), say("next"))
    run = stop(project, project.start_run("--id", "c"), number)
    run.error("submission_aborted", "aborted")
    assert run.envelope["usage"]["inputTokens"] == 100
    wait_until(lambda: not is_running((project.root / "pid").read_text()), 5)
    assert project.run("--id", "c").reply == "next"
    assert model.said("tool")[0] == "kept"
    assert "interrupted, effects unknown" in model.said("tool")[1]


def test_a_tool_that_swallows_the_cancel_cannot_keep_the_process(project, model):
    project.agent(STUCK)
    model.script(call("stubborn"))
    run = stop(project, project.start_run("--id", "c"))
    run.error("submission_aborted", "aborted")
    assert run.envelope["id"] == "c"


def test_a_tool_that_returns_after_swallowing_the_cancel_does_not_complete_the_run(project, model):
    project.agent(STUCK.replace("pass", "return"))
    model.script(call("stubborn"), say("all is well"))
    stop(project, project.start_run()).error("submission_aborted", "aborted")
    assert len(model.requests) == 1


def test_a_half_streamed_turn_is_never_sent_to_a_model(project, model):
    model.script(turn(chunk(content="half"), 30), say("next"))
    process = project.start_run("--id", "c")
    seen = b""
    while b"half" not in seen:
        seen += process.stderr.read1()
    process.send_signal(signal.SIGINT)
    finish(process).error("submission_aborted")
    assert project.run("--id", "c").reply == "next"
    assert model.said("assistant") == []


@pytest.mark.parametrize(
    "source",
    [
        "pathlib.Path('ready').touch(); time.sleep(600)",
        "try:\n    pathlib.Path('ready').touch(); time.sleep(600)\nexcept:\n    a = agent(lambda: None)",
        "@agent\ndef slow():\n    pathlib.Path('ready').touch(); time.sleep(600)",
    ],
    ids=["import", "import that swallows it", "render"],
)
def test_a_signal_before_admission_gives_a_bare_envelope(project, model, source):
    project.agent(source)
    run = stop(project, project.start_run("--id", "c"))
    run.error("submission_aborted", "aborted")
    assert list(run.envelope) == ["outcome", "error"]
    assert "Traceback" not in run.stderr


def test_a_signal_at_any_moment_after_start_up_gives_one_envelope(project, model):
    project.agent(STUCK + "\n    ready()")
    model.script(call("quick"))
    for pause in (0, 0.002, 0.005, 0.01, 0.03, 0.06):
        process = project.start_run("--id", "c", "--quiet", "--max-turns", "100000")
        wait_until((project.root / "ready").exists)
        time.sleep(pause)
        stop(project, process).error("submission_aborted", "aborted")
        (project.root / "ready").unlink()
    model.script(say("whole"))
    assert project.run("--id", "c").reply == "whole"


@pytest.mark.parametrize("tool", ["sleep", "block", "stubborn"])
def test_a_timeout_ends_a_stuck_tool(project, model, tool):
    project.agent(STUCK)
    model.script(call(tool))
    run = project.run("--timeout", "1", timeout=15)
    run.error("submission_timeout", "failed")
    assert run.envelope["usage"]["turns"] == 1
    if tool != "stubborn":
        wait_until(lambda: not is_running((project.root / "pid").read_text()), 5)


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("while True:\n    try: subprocess.run(HANG)\n    except Exception: pass", "importing agent.py was stopped at"),
        ("@agent\ndef a(): subprocess.run(HANG)", "starting the agent"),
        ("@agent\ndef a(): use_mcp_connection('mute', command=HANG)", "starting the agent"),
    ],
    ids=["import", "render", "MCP server"],
)
def test_a_timeout_bounds_what_comes_before_admission(project, source, words):
    project.write("site/sitecustomize.py", "import flue.runtime.options\nflue.runtime.options.LEAST_START_SECONDS = 0")
    project.agent("HANG = ['sh', '-c', 'echo $$ >pid; exec sleep 600']\n" + source)
    run = project.run("--id", "c", "--timeout", "1", env={"PYTHONPATH": project.root / "site"}, timeout=30)
    assert words in run.error("submission_timeout", "error")
    for file in project.root.glob("pid"):
        wait_until(lambda file=file: not file.read_text() or not is_running(file.read_text()), 5)
    project.agent("a = agent(lambda: None, name='a')")
    assert project.run("--id", "c", "--new").reply == "done"


def test_a_short_timeout_does_not_fail_a_slower_start(project):
    project.agent("time.sleep(0.1)\n@agent\ndef a(): use_agent_start(lambda: time.sleep(600))")
    project.run("--timeout", "0.01").error("submission_timeout", "failed")


def test_a_cancel_that_a_callback_leaks_is_its_own_failure(project):
    project.agent("""
        async def leak():
            task = asyncio.create_task(asyncio.sleep(600))
            task.cancel()
            await task

        @agent
        def a():
            use_agent_start(leak)
    """)
    assert "agent.py:5" in project.run().error("agent_error", "failed")


def test_exit_handlers_run_despite_a_stray_thread(project):
    project.agent("""
        import atexit, threading
        threading.Thread(target=time.sleep, args=(600,)).start()
        atexit.register(pathlib.Path("left").touch)
        hello = agent(lambda: None)
    """)
    run = project.run(timeout=15)
    assert (run.reply, "Exception" in run.stderr) == ("done", False)
    assert (project.root / "left").exists()


def test_a_compressed_file_that_the_agent_left_open_is_completed(project, model):
    project.agent("""
        import gzip
        log = gzip.open("log.gz", "wb")

        @agent
        def hello():
            @use_tool
            def note() -> None:
                log.write(b"kept")
    """)
    model.script(call("note"), say("done"))
    assert project.run().reply == "done"
    assert gzip.decompress((project.root / "log.gz").read_bytes()) == b"kept"


def test_a_file_that_the_agent_left_open_is_flushed(project):
    project.agent("""
        log = open("log.txt", "w")

        @agent
        def hello():
            log.write("x")
    """)
    assert project.run().reply == "done"
    assert (project.root / "log.txt").read_text() == "xx"


@pytest.mark.parametrize(
    "body",
    [
        "def leave(): sys.exit(0)",
        "async def leave(): await asyncio.create_task(inner())",
        "def leave(): next(iter(()))",
    ],
)
def test_a_tool_cannot_end_the_process(project, model, body):
    project.agent(f"async def inner(): sys.exit(0)\n{body}\n@agent\ndef hello(): use_tool(leave)")
    model.script(call("leave"), say("still here"))
    assert project.run().reply == "still here"
    assert "sys.exit(0)" in model.said("tool")[0] or "StopIteration" in model.said("tool")[0]


def test_a_tools_thread_pool_does_not_work_on_after_the_timeout(project, model):
    project.agent("""
        from concurrent.futures import ThreadPoolExecutor

        def send(number):
            pathlib.Path("sent").write_text(str(number))
            time.sleep(0.1)

        def send_all():
            with ThreadPoolExecutor(1) as pool:
                list(pool.map(send, range(1000)))

        @agent
        def a(): use_tool(send_all)
    """)
    model.script(call("send_all"))
    project.tune("flue.cli.lifetime", _THREADS_SECONDS=600, _HANDLERS_SECONDS=600)
    project.run("--timeout", "3", timeout=30).error("submission_timeout")
    assert (project.root / "sent").exists()
