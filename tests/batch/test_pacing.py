import itertools
import threading
import time

from flue.batch.pacing import Throttle
from flue.models.failures import ProviderError
from tests.support.batch import PRICED, asked, batch, by_line, echo, jsonl, numbered, outcomes, start_batch
from tests.support.command import finish, wait_until
from tests.support.model import call, refuse, say


def test_a_rate_limit_slows_the_batch_and_fails_no_line(project, model):
    slots = threading.Semaphore(2)
    refused = []

    def reply(request):
        if not slots.acquire(blocking=False):
            refused.append(request)
            return refuse(429, "slow down")
        wait_until(lambda: len(refused) >= 6)
        time.sleep(0.02)
        slots.release()
        return say(asked(request))

    model.script(reply)
    run = batch(project, jsonl(*numbered(10)), "--concurrency", "8")
    assert (run.status, outcomes(run)) == (0, numbered(10))
    assert len(refused) < 30
    assert run.stderr.count("is rate limited") == 1


def test_a_line_outlasts_more_refusals_than_a_single_run_would(project, model):
    model.script(*[refuse(429, "slow down", retry_after="0.01")] * 8, say("ok"))
    assert batch(project, jsonl("a")).reply == "ok"


def test_retry_after_pauses_every_line_not_only_the_refused_one(project, model):
    times, paused = [], threading.Event()

    def refused(request):
        times.insert(0, time.monotonic())
        return refuse(429, "slow down", retry_after="1")

    def answered(request):
        times.append(time.monotonic())
        paused.wait(30)
        return say("ok")

    model.script(refused, answered)
    process = start_batch(project, jsonl(*numbered(4)), "--concurrency", "2")
    assert any(b"is rate limited" in line for line in process.stderr)
    paused.set()
    assert finish(process).status == 0
    assert min(times[2:]) >= times[0] + 1


def refusal(retry_after=None):
    return ProviderError("slow down", "rate_limit", retry_after=retry_after)


def busy_throttle(calls):
    """A throttle with this many calls under way, the time at which they started, and its notices."""
    notes = []
    throttle = Throttle("model", notes.append)
    for _ in range(calls):
        throttle.under_way += 1
        started = throttle.count_call()
    return throttle, started, notes


def test_a_call_that_never_passes_does_not_slow_the_others():
    throttle, _, notes = busy_throttle(8)
    for attempt in range(1, 20):
        throttle.count_refusal(refusal(), throttle.count_call(), attempt)
    assert (throttle.delay(), notes) == (0, [])


def test_frequent_refusals_halve_the_calls_once():
    throttle, started, notes = busy_throttle(100)
    for _ in range(40):
        throttle.count_refusal(refusal(), started, 1)
    assert ["then 50 at a time" in note for note in notes] == [True]


def test_a_long_retry_after_is_believed_at_once():
    throttle, started, _ = busy_throttle(100)
    throttle.count_refusal(refusal(20), started, 1)
    throttle.under_way = 0
    assert throttle.delay() > 15


def test_sporadic_refusals_do_not_slow_the_batch(project, model):
    count = itertools.count(1)
    model.script(lambda request: say("ok") if next(count) % 20 else refuse(429, "busy"))
    run = batch(project, jsonl(*numbered(100)), "--concurrency", "20")
    assert (run.status, len(model.requests)) == (0, 105)
    assert "rate limited" not in run.stderr


def test_a_wait_of_hours_goes_to_the_fallback(project, model):
    project.agent("""
        @agent
        def hello():
            use_model(fallbacks=["flue/echo"])
    """)
    model.script(refuse(429, "tomorrow", retry_after="86400"))
    assert batch(project, jsonl("a")).reply == "a"


def test_max_cost_bounds_the_whole_batch_whatever_the_concurrency(project, model):
    project.write("flue.config.toml", PRICED)
    model.script(echo(0.02))
    text, flags = jsonl(*numbered(30)), ("--concurrency", "20", "--key", "k")
    run = batch(project, text, "--max-cost", "0.05", *flags)
    assert (run.status, len(model.requests), outcomes(run).count("limit_exceeded")) == (1, 5, 25)
    assert by_line(run)[30]["outcome"] == "error"
    assert "$0.0500" in run.stderr.splitlines()[-1]

    again = batch(project, text, "--max-cost", "0.25", *flags)
    assert (again.status, len(model.requests)) == (0, 30)


def test_the_agents_own_cost_limit_still_holds_for_each_line(project, model):
    project.write("flue.config.toml", PRICED)
    project.agent("""
        @agent
        def looping():
            use_limits(max_cost=0.02)

            @use_tool
            def again() -> str:
                return "more"
    """)
    model.script(lambda request: call("again"))
    run = batch(project, jsonl("a", "b"), "--max-cost", "100")
    assert (outcomes(run), len(model.requests)) == (["limit_exceeded"] * 2, 4)


def test_max_cost_is_refused_where_it_cannot_be_kept(project, model):
    assert "price" in batch(project, jsonl("a"), "--max-cost", "1").error("model_not_found")
    project.agent("""
        @agent
        def outsourced():
            use_harness(["true"])
    """)
    assert "--max-cost" in batch(project, jsonl("a"), "--max-cost", "1").error("model_not_found")
    assert model.requests == []


def test_a_provider_that_reports_no_usage_ends_a_batch_with_a_cost_limit(project, model):
    project.write("flue.config.toml", PRICED)
    model.script(say("ok", usage=None))
    run = batch(project, jsonl(*numbered(5)), "--max-cost", "1")
    assert (outcomes(run).count("limit_exceeded"), len(model.requests)) == (4, 1)


def test_no_lines_clock_starts_while_the_first_call_runs_alone(project, model):
    project.write("flue.config.toml", PRICED)
    begun, together = [], threading.Barrier(2, timeout=30)

    def first(request):
        begun.extend(project.flue("list", "--json").json)
        return call("unknown")

    def later(request):
        together.wait()  # the first line has not ended, and the second runs beside it
        return say("ok")

    model.script(first, later)
    run = batch(project, jsonl("a", "b"), "--max-cost", "100")
    assert (outcomes(run), len(begun)) == (["ok", "ok"], 1)


def test_bad_luck_among_the_first_calls_is_no_rate_limit():
    notes = []
    throttle = Throttle("model", notes.append)
    for number in range(1, 22):
        started = throttle.count_call()
        if number in (10, 14, 20, 21):
            throttle.count_refusal(ProviderError("slow down", "rate_limit"), started, attempt=1)
    assert (notes, throttle.delay()) == ([], 0)
