import os
import subprocess
import uuid

import pytest

from tests.support.evals import GOOD, JUDGED, POOR, column, evaluate
from tests.support.model import call

ADDRESS = os.environ.get("FLUE_TEST_TEMPORAL")
STORE = ("--db", "shared.db")

pytestmark = pytest.mark.skipif(not ADDRESS, reason="FLUE_TEST_TEMPORAL is not set")


def start_worker(project):
    """Gives the flags that lead to the worker."""
    flags = ("--temporal", ADDRESS, "--task-queue", f"test-{uuid.uuid4().hex}")
    project.start("worker", "agent.py", *STORE, *flags, stderr=subprocess.DEVNULL)
    return flags


def test_a_worker_runs_every_variant(project):
    run = evaluate(project, *start_worker(project), *GOOD, *POOR, "--repeat", "2", timeout=120)
    assert (column(run, "score"), column(run, "runs")) == ([1, 0.5], [4, 4])


def test_a_scorer_gets_the_typed_result_of_a_workers_run(project, model):
    project.agent("""
        import datetime

        @agent
        def hello():
            use_result(datetime.date)
            return "Give the date."

        @scorer
        def dated(result, case):
            return result.result.year == 2027
    """)
    model.script(lambda request: call(("finish", {"value": "2027-01-04"})))
    flags = (*start_worker(project), *STORE, "--key", "nightly")
    assert [column(evaluate(project, *flags, timeout=120), "score") for _ in range(2)] == [[1], [1]]
    assert len(model.requests) == 2


def test_scorers_need_the_workers_store(project):
    project.agent(JUDGED)
    assert "--db" in evaluate(project, "--temporal", ADDRESS).error("usage_error")
