from tests.acp.client.scripting import LEAVE, end, greeting, python, say, start


def test_last_is_the_latest_session_of_that_harness(fake):
    sessions = [fake.delegate().envelope["harness"]["sessionId"] for _ in range(2)]
    fake.install_as("other")
    assert fake.project.flue("delegate", "--harness", "other", "--task", "hi", "--json").reply
    index = fake.project.root / ".flue_cache/runs/index.jsonl"
    index.write_bytes(b"\xef\xbb\xbf" + index.read_bytes().replace(b"\n", b" \r\n\r\n") + b'{"torn\n')
    assert fake.delegate("--resume", "last").envelope["harness"]["sessionId"] == sessions[1]
    assert fake.received("session/load") == [
        {"sessionId": sessions[1], "cwd": str(fake.project.root), "mcpServers": []}
    ]


def test_replayed_history_is_not_part_of_the_new_turn(fake):
    old = [say("old", _meta={"usage": {"inputTokens": 500}}), start(), end()]
    fake.script(say("new"), load=[*old, {"result": None}, python("time.sleep(0.02)"), say("late and old")])
    done = fake.delegate("--resume", "s1")
    assert (done.reply, done.json["usage"]["toolCalls"], done.json["usage"]["inputTokens"]) == ("new", 0, 0)
    assert "old" not in done.stderr


def test_resuming_without_a_replay_is_preferred(fake):
    fake.script(say("ok"), initialize=greeting(loadSession=True, sessionCapabilities={"resume": {}}))
    assert fake.delegate("--resume", "s1").reply
    assert (len(fake.received("session/resume")), fake.received("session/load")) == (1, [])


def test_a_harness_that_cannot_resume_never_gets_a_new_session(fake):
    unknown = [{"error": {"code": -32002, "message": "no such session"}}]
    for methods in ({"initialize": greeting()}, {"load": unknown}, {"load": [{"result": {"sessionId": "another"}}]}):
        fake.script(say("ok"), **methods)
        fake.delegate("--resume", "s1").error("resume_unsupported")
        assert fake.received("session/new") + fake.received("session/prompt") == []


def test_an_empty_turn_does_not_borrow_the_reply_before_it(fake):
    session = fake.delegate("--id", "a").envelope["harness"]["sessionId"]
    fake.script(*LEAVE)
    fake.delegate("--id", "a").error("empty_run")
    assert fake.received("session/load")[0]["sessionId"] == session
    fake.delegate("--id", "a", "--resume", "another").error("usage_error", "error")


def test_a_completed_key_does_not_start_the_harness_again(fake):
    first, second = (fake.delegate("--id", "a", "--key", "k").envelope for _ in range(2))
    assert (second, len(fake.logged("pid"))) == (first, 1)
