"""What the store costs, on PostgreSQL too if FLUE_TEST_POSTGRES names a server: python -m tests.benchmarks.store"""

import asyncio
import os
import statistics
import time

from flue.runtime.execution import execute
from flue.runtime.job import Job, Setup

import flue
from flue.project.config import Project
from flue.store.opening import open_store
from tests.benchmarks.stress import empty_store
from tests.support.command import HELLO

REPEATS, RUNS, TOGETHER = 30, 2000, 200


def cold(project, variants):
    """Median seconds of one stored message, as a whole process. The variants alternate, so that noise hits all."""
    seconds = {name: [] for name in variants}
    for _ in range(REPEATS):
        for name, (path, *flags) in variants.items():
            began = time.perf_counter()
            assert project.run(*flags, path=path).status == 0
            seconds[name].append(time.perf_counter() - began)
    return {name: statistics.median(times) for name, times in seconds.items()}


async def throughput(project, db):
    agent = flue.agent(name="parrot")(lambda: None)
    setup, ids = Setup(project=Project(project.root), model="flue/echo"), iter(range(RUNS))

    async def work(store):
        for id in ids:
            envelope = await execute(agent, Job(message="hi", id=str(id)), setup, store, lambda event: None)
            assert envelope.outcome == "completed", envelope

    async with open_store(setup.project, db) as store:
        began = time.perf_counter()
        await asyncio.gather(*(work(store) for _ in range(TOGETHER)))
        return RUNS / (time.perf_counter() - began)


def main():
    with empty_store(os.environ.get("FLUE_TEST_POSTGRES")) as (project, _, url):
        project.agent(f"    os.fsync = lambda file: None{HELLO}", "unsynced.py")
        variants = {"file": ["agent.py"], "file, outcome not synced": ["unsynced.py"]}
        variants |= {"no store": ["agent.py", "--no-store"]} | ({"postgres": ["agent.py", "--db", url]} if url else {})
        for name, seconds in cold(project, variants).items():
            print(f"cold, {name}: {seconds * 1000:.1f} ms")
        for name, db in ({"file": None} | ({"postgres": url} if url else {})).items():
            print(f"{RUNS} runs, {TOGETHER} at a time, {name}: {asyncio.run(throughput(project, db)):.0f} runs/s")


if __name__ == "__main__":
    main()
