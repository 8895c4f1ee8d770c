"""What the store keeps about a submission, and how `list` and `stats` read it."""

import asyncio
from pathlib import Path

import pytest
from msgspec.structs import replace

from flue.envelope import Envelope, PendingCall, Usage
from flue.events import Settled, Submitted
from flue.messages import Attachment, Text, Tokens, UserMessage
from flue.project.config import Project
from flue.store.opening import open_store
from flue.store.store import Conversation, Submission
from tests.store.test_formats import load
from tests.support.databases import sql

HELLO = (Text("Hello."),)
SUBMISSION = Submission("sub", "a/main")
COMPLETED = Settled(Envelope(outcome="completed", usage=Usage(30, 3, cost=3.0)))


@pytest.fixture(params=["sqlite", "postgres"])
def db(request, project):
    project.env["FLUE_DB"] = request.getfixturevalue("postgres") if request.param == "postgres" else "store.db"
    return project.env["FLUE_DB"] if request.param == "postgres" else project.root / "store.db"


def with_store(db, work):
    async def run():
        async with open_store(Project(Path()), db) as store:
            return await work(store)

    return asyncio.run(run())


def add(db, id, submission=SUBMISSION, ending=COMPLETED, parts=HELLO, attached=()):
    async def write(store):
        conversation = Conversation(f"inst_{id}", id, "agent")
        await store.admit(conversation, submission, Submitted(submission.id, UserMessage(parts), attached))
        await store.append(conversation, ending)
        return await store.last_submission(conversation)

    return with_store(db, write)


def test_a_submission_is_read_back_as_it_was_given(db):
    given = replace(SUBMISSION, key="k", input_digest="d", terms='{"model":"m"}', batch_key="nightly", nested=True)
    assert add(db, "c", given) == replace(given, outcome="completed", settled_seq=1)


def test_the_latest_source_of_a_batch_is_kept(db):
    async def work(store):
        for digest in ("old", "new"):
            await store.save_batch_binding("agent", "nightly", digest)
        return [await store.batch_binding(agent, "nightly") for agent in ("agent", "other")]

    assert with_store(db, work) == ["new", None]


def test_a_run_with_pending_calls_is_listed_as_waiting(project, db):
    add(db, "failed", ending=Settled(Envelope(outcome="failed")))
    waiting = add(db, "waiting", ending=Settled(Envelope(outcome="failed", pending=[PendingCall("1", "refund", {})])))
    assert waiting.outcome == "failed"
    for outcome in ("waiting", "failed"):
        rows = project.flue("list", "--json", "--outcome", outcome).json
        assert [(row["id"], row["outcome"]) for row in rows] == [(outcome, outcome)]


def test_stats_do_not_count_a_nested_run_twice(project, db):
    add(db, "outer")
    add(db, "inner", replace(SUBMISSION, nested=True))
    assert project.flue("stats", "--json").json["total"]["cost"] == 3


def test_stats_bill_each_model_its_own_share(project, db):
    add(db, "plain")
    by_model = {"b/fallback": Tokens(20, 2, cost=2.0), "c/helper": Tokens(10, 1, cost=1.0)}
    add(db, "mixed", ending=replace(COMPLETED, by_model=by_model))
    report = project.flue("stats", "--json").json
    shares = [(row["model"], row["inputTokens"], row["cost"]) for row in report["byModel"]]
    assert shares == [("a/main", 30, 3), ("b/fallback", 20, 2), ("c/helper", 10, 1)]
    assert (report["total"]["submissions"], report["total"]["cost"]) == (2, 6)
    assert project.flue("stats", "--json", "--model", "b/fallback").json["total"]["cost"] == 2


def test_stats_tell_batches_apart_by_their_keys(project, db):
    for id, key in enumerate(["monday", "monday", None, "friday"]):
        add(db, str(id), replace(SUBMISSION, batch_key=key))
    rows = project.flue("stats", "--json", "--by", "key").json["byKey"]
    assert [(row["key"], row["submissions"]) for row in rows] == [("friday", 1), ("monday", 2), (None, 1)]
    assert project.flue("stats", "--by", "key").stdout.splitlines()[-1].startswith("- ")


def test_a_title_leaves_out_attachments(project, db):
    attachment = Attachment("a.diff", "+1").part()
    add(db, "words", parts=(Text("Review this."), attachment), attached=("a.diff",))
    add(db, "none", parts=(Text(""), attachment), attached=("a.diff",))
    assert [row["title"] for row in project.flue("list", "--json").json] == ["a.diff", "Review this."]


def test_the_upgrade_takes_attachments_out_of_old_titles(project, db):
    load(1, db)
    old = {"plain": "Review. <attachment name=''a.diff''> +1", "failed": "Long. <attachm…", "killed": "Is 1 < 2 <a>?"}
    for id, title in old.items():
        sql(db, f"UPDATE flue_conversations SET title = '{title}' WHERE id = '{id}'")
    titles = {row["id"]: row["title"] for row in project.flue("list", "--json").json}
    assert [titles[id] for id in old] == ["Review.", "Long.", "Is 1 < 2 <a>?"]
