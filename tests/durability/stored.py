"""What a store holds, read without flue."""

import json

from tests.support.databases import sql


def address(db):
    """The `db` fixture's entry stands for the file beside it."""
    return str(db).replace("store_entry.py", "store.db")


def records(db):
    return [json.loads(body) for (body,) in sql(address(db), "SELECT body FROM flue_records ORDER BY uid, seq")]


def outcomes(db):
    """Each submission's outcome, or the type of its error."""
    envelopes = [record["envelope"] for record in records(db) if record["type"] == "settled"]
    return [envelope["error"]["type"] if "error" in envelope else envelope["outcome"] for envelope in envelopes]


def assert_one_outcome_each(db):
    marks = [record for record in records(db) if record["type"] in ("submitted", "settled")]
    assert [record["type"] for record in marks] == ["submitted", "settled"] * (len(marks) // 2)
    settled = [(record["envelope"]["submissionId"], record["envelope"]["outcome"]) for record in marks[1::2]]
    assert [record["submissionId"] for record in marks[::2]] == [id for id, _ in settled]
    assert sql(address(db), "SELECT id, outcome FROM flue_submissions ORDER BY uid, seq") == settled
