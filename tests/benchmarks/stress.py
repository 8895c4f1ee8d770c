"""Abuses the cache file, and PostgreSQL if FLUE_TEST_POSTGRES names a server: python -m tests.benchmarks.stress"""

import os
import statistics
import tempfile
from contextlib import contextmanager, nullcontext
from pathlib import Path

import click

from tests.durability import abuse
from tests.store.snooping import snoop
from tests.support.command import Project
from tests.support.databases import fresh_database, sql
from tests.support.model import ScriptedServer

PARTS = ("crowd", "queue", "race", "kills", "snoop")


@contextmanager
def empty_store(server):
    with (
        tempfile.TemporaryDirectory() as folder,
        ScriptedServer() as model,
        fresh_database(server) if server else nullcontext() as db,
    ):
        project = Project(Path(folder), Path(folder), model.url)
        project.agent()
        try:
            yield project, model, db
        finally:
            project.close()


def stress(server, parts, rounds, kills, seed):
    if "crowd" in parts:
        for _ in range(rounds):
            with empty_store(server) as (project, model, db):
                abuse.crowd(project, model, db, 64)
                stored = sql(db or project.root / ".flue_cache/run.db", "SELECT outcome FROM flue_submissions")
                assert stored == [("completed",)] * 64
        yield f"64 processes on different ids, from an empty store, {rounds} rounds: {64 * rounds} completed"
    if "queue" in parts:
        with empty_store(server) as place:
            abuse.queue(*place, 16)
        yield "16 processes on one id: each got its own reply and saw all the turns before it"
    if "race" in parts:
        with empty_store(server) as place:
            abuse.race(*place, 16)
        yield "16 racing --new: one winner, one model call"
    if "kills" in parts:
        with empty_store(server) as place:
            counts, starts = abuse.kills(*place, kills, seed)
        yield from (f"{name}: {count}" for name, count in counts.items())
        yield f"next runs completed: {len(starts)}, of which started within a second: {sum(s < 1 for s in starts)}"
        yield f"seconds from launch to start: median {statistics.median(starts):.2f}, slowest {max(starts):.2f}"
    if "snoop" in parts and not server:
        with empty_store(None) as (project, _, db), tempfile.TemporaryDirectory() as copies:
            counts = snoop(project, copies, db, kills, together=8, seed=seed)
        yield f"tools that read and copy the project, 8 runs at a time, lost nothing: {dict(counts)}"


@click.command(help=__doc__)
@click.option("--store", "stores", type=click.Choice(["file", "postgres"]), multiple=True, default=["file", "postgres"])
@click.option("--part", "parts", type=click.Choice(PARTS), multiple=True, default=PARTS)
@click.option("--rounds", default=10)
@click.option("--kills", default=500)
@click.option("--seed", default=0)
def main(stores, **options):
    for store in stores:
        server = os.environ.get("FLUE_TEST_POSTGRES") if store == "postgres" else None
        if store == "postgres" and not server:
            print("postgres: skipped, because FLUE_TEST_POSTGRES is not set")
            continue
        for line in stress(server, **options):
            print(f"{store}: {line}", flush=True)


if __name__ == "__main__":
    main()
