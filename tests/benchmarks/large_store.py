"""Whole-process times on a store of 100,000 conversations, beside a store of one.

python -m tests.benchmarks.large_store [CONVERSATIONS]
"""

import random
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

from ulid import ULID

from tests.support.command import Project
from tests.support.model import ScriptedServer

REPEATS = 7
COMMANDS = {
    "run, new": ("run", "agent.py", "-m", "hi"),
    "run, continued": ("run", "agent.py", "-m", "hi", "--id", "seed"),
    "show": ("show", "seed"),
    "list": ("list",),
    "list --outcome failed": ("list", "--outcome", "failed"),
    "list --search (no match)": ("list", "--search", "nothing like it"),
    "list --json (every row)": ("list", "--json"),
    "list --all": ("list", "--all"),
    "stats": ("stats",),
    "fork": ("fork", "seed", "copy-{}"),
    "delete": ("delete", "copy-{}"),
}


def multiply(file, count):
    """Copy the store's one real conversation, over 5 agents, 4 models and a year."""
    chance, now = random.Random(0), time.time()
    with closing(sqlite3.connect(file)) as connection, connection:
        connection.row_factory = sqlite3.Row
        tables = ("flue_conversations", "flue_submissions", "flue_records")
        seeds = {table: [dict(row) for row in connection.execute(f"SELECT * FROM {table}")] for table in tables}
        for number in range(1, count):
            at = now - (count - number) * 365 * 86400 / count
            own = {"uid": f"inst_{ULID()}", "id": str(ULID()), "agent": f"agent-{chance.randrange(5)}"}
            own |= {"model": f"vendor/model-{chance.randrange(4)}", "cost": chance.random() / 10}
            own |= {"outcome": "failed" if chance.random() < 0.05 else "completed"}
            own |= dict.fromkeys(("created_at", "updated_at", "started_at"), at)
            for table, rows in seeds.items():
                insert = f"INSERT INTO {table} VALUES ({', '.join(f':{column}' for column in rows[0])})"
                connection.executemany(insert, (row | own for row in rows))


def seconds(project, arguments, db):
    started = time.perf_counter()
    process = project.start(*arguments, "--db", db, stdout=subprocess.DEVNULL)
    _, stderr = process.communicate()
    assert process.returncode == 0, stderr
    return time.perf_counter() - started


def main(count=100_000):
    with tempfile.TemporaryDirectory() as folder, ScriptedServer(keep=False) as model:
        project = Project(Path(folder), folder, model.url)
        project.agent()
        stores = ("small.db", "large.db")
        for db in stores:
            seconds(project, COMMANDS["run, continued"], db)
        multiply(large := project.root / "large.db", count)
        print(f"{count:,} conversations, {large.stat().st_size / 1e6:.0f} MB; medians of {REPEATS}, in seconds")
        print(f"{'':26}{'small':>8}{'large':>8}")
        for name, arguments in COMMANDS.items():
            rounds = [[seconds(project, [a.format(n) for a in arguments], db) for db in stores] for n in range(REPEATS)]
            print(f"{name:26}" + "".join(f"{statistics.median(times):8.3f}" for times in zip(*rounds, strict=True)))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
