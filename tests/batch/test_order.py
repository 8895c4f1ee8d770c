import asyncio
import resource
import threading
from unittest.mock import Mock

from flue.batch import lanes
from flue.batch.line_runner import Finish
from flue.batch.lines import Line
from flue.batch.progress import Progress
from flue.batch.report import Report
from flue.envelope import Envelope
from flue.runtime.options import RunInput
from tests.support.batch import asked, batch, echo, jsonl, next_envelope, numbered, outcomes, start_batch
from tests.support.command import finish
from tests.support.model import refuse, say


def test_exactly_as_many_lines_run_at_once_as_asked(project, model):
    together, running, counts = threading.Barrier(3), [], []

    def reply(request):
        running.append(1)
        together.wait(30)
        counts.append(len(running))
        running.pop()
        return say("ok")

    model.script(reply)
    run = batch(project, jsonl(*numbered(12)), "--concurrency", "3")
    assert (run.status, max(counts)) == (0, 3)


def test_concurrency_is_not_capped_by_a_low_limit_on_open_files(project, model):
    together = threading.Barrier(60)
    model.script(lambda request: (together.wait(60), say("ok"))[1])
    low = (64, resource.getrlimit(resource.RLIMIT_NOFILE)[1])
    limited = {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_NOFILE, low)}
    assert outcomes(batch(project, jsonl(*numbered(60)), "--concurrency", "60", **limited)) == ["ok"] * 60


def test_lines_with_one_id_run_in_input_order(project, model):
    model.script(echo())
    run = batch(project, jsonl(*({"message": str(n), "id": "abc"[n % 3]} for n in range(30))))
    assert run.status == 0
    assert [envelope["line"] for envelope in run.lines if envelope["id"] == "a"] == list(range(1, 31, 3))
    last = next(index for index, request in enumerate(model.requests) if asked(request) == "29")
    assert model.said("user", last) == [str(n) for n in range(2, 30, 3)]


def test_a_long_conversation_does_not_hold_up_the_others(project, model):
    released = threading.Event()
    model.script(lambda request: (asked(request) == "other" or released.wait(60)) and say("ok"))
    long = [{"message": message, "id": "long"} for message in numbered(50)]
    process = start_batch(project, jsonl(*long, "other"), "--concurrency", "2")
    assert next_envelope(process)["line"] == 51
    released.set()
    assert finish(process).status == 0


def test_reading_stops_once_the_backlog_is_full():
    read = []

    async def endless():
        while True:
            read.append(1)
            yield Line(len(read), RunInput(message="m", id="same"), size=2**20, shared=True)
            await asyncio.sleep(0)

    async def stuck(job):
        await asyncio.Event().wait()
        return Finish(Envelope(outcome="completed"))

    async def main():
        report = Report(Mock(), Progress(print, lambda: None, quiet=True))
        driving = asyncio.create_task(lanes.Lanes(stuck, report, 8).drive(endless()))
        for _ in range(500):
            await asyncio.sleep(0)
        driving.cancel()
        await asyncio.wait([driving])

    asyncio.run(main())
    assert len(read) == lanes.BACKLOG_BYTES // 2**20 + 1


def test_a_failed_line_leaves_its_conversation_going(project, model):
    model.script(refuse(400, "no"), say("ok"))
    run = batch(project, jsonl({"message": "a", "id": "c"}, {"message": "b", "id": "c"}))
    assert (run.status, outcomes(run)) == (1, ["provider_error", "ok"])
