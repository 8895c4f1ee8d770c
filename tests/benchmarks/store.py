"""The commands on a store of 100,000 conversations, beside a store of one."""

import random
import shutil
import sqlite3
import time
from contextlib import closing
from functools import partial

from ulid import ULID

from tests.benchmarks import report
from tests.benchmarks.server import Model, say
from tests.benchmarks.timing import AGENTS, new_id, take_turns, timed_flue

CONVERSATIONS = 100_000
YEAR_SECONDS = 365 * 86400
TABLES = ("flue_conversations", "flue_submissions", "flue_records")
NEW = ("run", "flue_agent.py", "-m", "hi")
COMMANDS = (
    NEW,
    (*NEW, "--id", "seed"),
    ("show", "seed"),
    ("list",),
    ("list", "--outcome", "failed"),
    ("list", "--search", "nowhere"),
    ("list", "--json"),
    ("list", "--all"),
    ("stats",),
)


def multiply(file):
    """Copy the store's one real conversation, over 5 agents, 4 models and a year."""
    dice = random.Random(0)
    with closing(sqlite3.connect(file)) as connection, connection:
        connection.row_factory = sqlite3.Row
        seeds = {table: [dict(row) for row in connection.execute(f"SELECT * FROM {table}")] for table in TABLES}
        for number in range(1, CONVERSATIONS):
            at = time.time() - YEAR_SECONDS * (1 - number / CONVERSATIONS)
            changes = {
                "uid": f"inst_{ULID()}",
                "id": str(ULID()),
                "agent": f"agent-{dice.randrange(5)}",
                "model": f"vendor/model-{dice.randrange(4)}",
                "cost": dice.random() / 10,
                "outcome": "failed" if dice.random() < 0.05 else "completed",
                **dict.fromkeys(("created_at", "updated_at", "started_at"), at),
            }
            for table, rows in seeds.items():
                insert = f"INSERT INTO {table} VALUES ({', '.join(f':{column}' for column in rows[0])})"
                connection.executemany(insert, (row | changes for row in rows))


def survey(scratch):
    model = Model()
    model.always(say("done"))
    folder = shutil.copytree(AGENTS, scratch / "project")
    stores = ("small.db", "large.db")

    def flue(db, *arguments):
        return timed_flue(folder, model, *arguments, "--db", db)

    def delete(db):
        id = new_id()
        flue(db, "fork", "seed", id)
        return flue(db, "delete", id)

    def row(title, run, *arguments):
        timings = take_turns({db: partial(run, db, *arguments) for db in stores}, rounds=5)
        return [f"`{title}`", *report.figures(timings, stores)]

    def rows():
        for arguments in COMMANDS:
            yield row(" ".join(arguments), flue, *arguments)
        yield row("fork", lambda db: flue(db, "fork", "seed", new_id()))
        yield row("delete", delete)

    for db in stores:
        flue(db, *NEW, "--id", "seed")
    multiply(folder / "large.db")
    report.table("A large store, in seconds", ["Command", "Small", f"{CONVERSATIONS:,} conversations"], rows())
