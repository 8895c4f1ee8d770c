import threading
from collections import Counter

from tests.support.batch import asked, batch, by_line, echo, jsonl, next_envelope, numbered, outcomes, start_batch
from tests.support.command import wait_until
from tests.support.databases import sql
from tests.support.model import call, refuse, say


def test_a_batch_killed_half_way_completes_each_line_exactly_once(project, model, db):
    project.agent("""
        def deliver(text: str) -> str:
            with open("delivered", "a") as file:
                file.write(text + "\\n")
            return "sent"

        @agent
        def courier():
            use_tool(deliver)
    """)
    messages, held, killed = numbered(40), [], threading.Event()

    def reply(request):
        text = asked(request)
        if request["messages"][-1]["role"] == "user":
            return call(("deliver", {"text": text}))
        if int(text[1:]) > 20 and not killed.is_set():
            held.append(text)
            killed.wait(60)
        return say(text)

    model.script(reply)
    flags = ("--key", "nightly", "--concurrency", "4", "--db", db)
    process = start_batch(project, jsonl(*messages), *flags)
    before = [next_envelope(process) for _ in range(20)]
    wait_until(lambda: len(held) == 4)
    process.kill()
    process.wait()
    killed.set()

    again = batch(project, jsonl(*messages), *flags)
    assert (again.status, outcomes(again)) == (0, messages)
    assert all(envelope in again.lines for envelope in before)
    assert Counter((project.root / "delivered").read_text().split()) == Counter(messages)
    assert Counter(map(asked, model.requests)) == Counter(messages * 2 + held)
    store = db if "://" in db else project.root.parent / "store.db"
    assert sql(store, "SELECT count(*), count(DISTINCT uid) FROM flue_submissions WHERE outcome = 'completed'") == [
        (40, 40)
    ]
    assert "40 of 40 completed (20 earlier)" in again.stderr


def test_a_batch_key_follows_content_and_occurrence_not_position(project, model):
    model.script(echo())
    first = batch(project, jsonl("a", "b", "a", {"message": "c", "data": {"x": 1, "y": 2}}), "--key", "k")
    ids = [envelope["id"] for envelope in by_line(first).values()]
    assert len(set(ids)) == 4

    again = batch(project, jsonl("new", {"data": {"y": 2, "x": 1}, "message": "c"}, "a", "a", "b", "a"), "--key", "k")
    assert [envelope["id"] for envelope in by_line(again).values()][1:5] == [ids[3], ids[0], ids[2], ids[1]]
    assert sorted(map(asked, model.requests[4:])) == ["a", "new"]

    assert batch(project, jsonl("a"), "--key", "other").json["id"] not in ids


def test_a_batch_key_covers_each_message_of_a_conversation(project, model):
    text = jsonl(*({"message": message, "id": "c"} for message in ("go on", "go on", "stop")))
    first, again = (batch(project, text, "--key", "k") for _ in range(2))
    assert (first.status, first.lines) == (0, again.lines)
    assert (len(model.requests), model.said("user")) == (3, ["go on", "go on", "stop"])


def test_lines_may_bring_their_own_keys(project, model):
    first = batch(project, jsonl({"message": "a", "id": "c", "key": 1}))
    again = batch(project, jsonl({"message": "a", "id": "c", "key": "1"}, {"message": "b", "id": "c", "key": 1}))
    assert (again.lines[0], outcomes(again)[1], len(model.requests)) == (first.json, "invalid_request", 1)


def test_a_conversation_waits_behind_an_unfinished_key_so_that_a_repeat_can_finish_it(project, model):
    text = jsonl(*({"message": message, "id": "c"} for message in "abc"))
    model.script(echo(), refuse(400, "not now"), echo())
    first = batch(project, text, "--key", "k")
    assert outcomes(first) == ["a", "provider_error", "invalid_request"]
    assert first.lines[2]["error"]["details"] == {"waitsForLine": 2}

    again = batch(project, text, "--key", "k")
    assert (again.status, outcomes(again), model.said("user")) == (0, ["a", "b", "c"], ["a", "b", "c"])


def test_a_keyed_line_that_could_not_start_is_not_overtaken(project, model):
    project.agent("""
        @agent
        def hello():
            if use_delivery().text == "a" and not os.path.exists("mended"):
                raise ConnectionError("not now")
    """)
    text = jsonl(*({"message": message, "id": "c"} for message in "ab"))
    assert outcomes(batch(project, text, "--key", "k")) == ["agent_error", "invalid_request"]
    project.write("mended", "")
    assert (batch(project, text, "--key", "k").status, model.said("user")) == (0, ["a", "b"])
