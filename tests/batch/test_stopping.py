import signal
import threading

import pytest

from tests.support.batch import asked, batch, by_line, echo, jsonl, next_envelope, numbered, start_batch
from tests.support.command import Finished, wait_until
from tests.support.model import call, say


def stopped(process, number=signal.SIGINT):
    """Its stdin stays open to the end."""
    process.send_signal(number)
    return Finished(process.wait(30), process.stdout.read().decode(), process.stderr.read().decode())


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_settles_the_lines_under_way_as_aborted(project, model, number):
    model.script(say("late", delay=60))
    text = jsonl({"message": "a", "id": "c"}, {"message": "b", "id": "c"}, "d", "not started")
    process = start_batch(project, text, "--concurrency", "2", "--key", "k")
    wait_until(lambda: len(model.requests) == 2)
    run = stopped(process, number)
    assert run.status == 130
    assert {line: (envelope["outcome"], "uid" in envelope) for line, envelope in by_line(run).items()} == {
        1: ("aborted", True),
        2: ("aborted", False),
        3: ("aborted", True),
    }
    model.script(echo())
    assert batch(project, text, "--key", "k").status == 0


def test_a_signal_ends_a_batch_that_waits_for_input(project):
    process = start_batch(project, jsonl("a"))
    next_envelope(process)
    run = stopped(process)
    assert (run.status, run.stdout) == (130, "")
    assert "1 of 1 completed · stopped early" in run.stderr


def test_a_tool_that_will_not_stop_still_leaves_one_envelope_for_its_line(project, model):
    project.agent("""
        async def cling() -> str:
            pathlib.Path("started").touch()
            while True:
                try:
                    time.sleep(60)
                except BaseException:
                    pass

        @agent
        def stubborn():
            use_tool(cling)
    """)
    model.script(call("cling"))
    process = start_batch(project, jsonl("a"))
    wait_until((project.root / "started").exists)
    run = stopped(process)
    assert (run.envelope["line"], run.envelope["outcome"]) == (1, "aborted")


def test_a_closed_stdout_stops_the_spending(project, model):
    closed = threading.Event()
    model.script(lambda request: (asked(request) == "m1" or closed.wait(60)) and say("ok"))
    process = start_batch(project, jsonl(*numbered(500)), "--concurrency", "4")
    next_envelope(process)
    process.stdout.close()
    closed.set()
    assert process.wait(30) == 1
    assert len(model.requests) <= 5
    assert "could not be written" in process.stderr.read().decode()


def test_a_last_envelope_that_cannot_be_written_is_not_a_success(project):
    with open(project.root / "agent.py", "rb") as unwritable:
        assert batch(project, jsonl("a"), stdout=unwritable).status == 1
