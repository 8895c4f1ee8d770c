"""What the store costs, on PostgreSQL too if FLUE_TEST_POSTGRES names a server: python -m tests.benchmarks.store"""

import asyncio
import os
import statistics
import time

import flue
from flue.project.config import Project
from tests.benchmarks.stress import empty_store
from tests.support.command import HELLO

REPEATS = 30
RUNS = 2000
TOGETHER = 200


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
    ids = iter(range(RUNS))

    async def work(runner):
        for id in ids:
            await runner.arun(agent, "hi", id=str(id))

    async with flue.Runner(project=Project(project.root), model="flue/echo", db=db) as runner:
        await runner.store()
        began = time.perf_counter()
        await asyncio.gather(*(work(runner) for _ in range(TOGETHER)))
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
