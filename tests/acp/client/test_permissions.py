import os
import pty

import pytest

from tests.acp.client.scripting import LEAVE, TOUCH, ask, end, request, say, start
from tests.support.command import answer, finish


def test_allow_grants_once_whatever_the_order_and_the_ids(fake):
    fake.script(TOUCH, say("made"))
    assert fake.delegate("--approval", "allow").reply == "made"
    assert fake.chosen == ["k3"]


@pytest.mark.parametrize(
    ("approval", "options", "chosen"),
    [
        ("deny", {"no": "allow_always", "a": "reject_always", "yes": "reject_once"}, "yes"),
        ("deny", {"no": "allow_once", "a": "reject_always"}, "a"),
        ("deny", {"reject": "allow_once"}, "cancelled"),
        ("allow", {"a": "allow_always", "b": "reject_once"}, "b"),
    ],
)
def test_a_refusal_is_chosen_by_kind_and_the_turn_goes_on(fake, approval, options, chosen):
    fake.script(ask(options=options), end(status="failed"), say("Sorry."))
    done = fake.delegate("--approval", approval)
    assert (done.reply, fake.chosen, fake.received("session/cancel")) == ("Sorry.", [chosen], [])
    (denial,) = done.json["denied"]
    assert (denial["tool"], denial["arguments"]) == ("execute", {"command": "touch made.txt"})


def test_silence_after_a_denial_is_an_empty_run(fake):
    fake.script(say("I will make it."), TOUCH, end(), *LEAVE)
    fake.delegate("--approval", "deny").error("empty_run")
    assert not (fake.project.root / "made.txt").exists()


def test_by_default_a_request_fails_the_run_without_a_terminal(fake):
    fake.script(TOUCH, {"await": "session/cancel"})
    fake.delegate().error("approval_unavailable", "failed")
    assert fake.chosen == ["k4"]


def test_always_on_the_terminal_is_still_once_to_the_harness(fake):
    fake.script(
        *(ask(id=id, kind=kind) for id, kind in zip("abc", ("edit", "execute", "execute"), strict=True)), say("ok")
    )
    ours, theirs = pty.openpty()
    process = fake.project.start(*fake.arguments("--json"), stdin=theirs)
    assert "touch made.txt" in answer(ours, "n")
    answer(ours, "a")
    assert (finish(process).reply, fake.chosen) == ("ok", ["k4", "k3", "k3"])
    os.close(ours)
    os.close(theirs)


def test_what_was_typed_before_a_question_does_not_answer_it(fake):
    fake.script(ask(), say("ok"))
    ours, theirs = pty.openpty()
    os.write(ours, b"y\n")
    process = fake.project.start(*fake.arguments("--json"), stdin=theirs)
    answer(ours, "n")
    assert (finish(process).reply, fake.chosen) == ("ok", ["k4"])
    os.close(ours)
    os.close(theirs)


@pytest.mark.parametrize(
    ("flags", "chosen"),
    [
        (["--approval", "allow", "--deny-tool", "bash"], ["k4", "k3", "k3"]),
        (["--approval", "deny", "--allow-tool", "*", "--deny-tool", "execute"], ["k4", "k3", "k3"]),
        (["--approval", "deny", "--allow-tool", "notes_*"], ["k4", "k4", "k3"]),
    ],
)
def test_tool_rules_go_by_name_or_kind(fake, flags, chosen):
    shell = ask(id="a", title="notes_add; rm x")
    fake.script(shell, ask(id="b", kind="read"), ask(id="c", kind="other", title="notes_add (MCP)"), say("ok"))
    assert fake.delegate(*flags).reply
    assert fake.chosen == chosen


def test_a_harness_that_acts_unasked_is_pointed_out(fake):
    fake.script(start(), end(), *LEAVE)
    assert "ran execute without asking" in fake.delegate("--approval", "deny").stderr


def read(path, **range):
    return request("fs/read_text_file", path=str(path), **range)


def write(path, content="new\r\n"):
    return request("fs/write_text_file", path=str(path), content=content)


def test_file_requests_are_served_inside_the_workspace(fake):
    root = fake.project.root
    fake.project.write("a.txt", b"1\r\n2\r\n3\n")
    reads = read(root / "a.txt"), read(root / "a.txt", line=2, limit=1), read(root / "b")
    fake.script(*reads, write(root / "d/b.txt"), *LEAVE)
    done = fake.delegate("--approval", "allow")
    assert fake.received("initialize")[0]["clientCapabilities"]["fs"] == {"readTextFile": True, "writeTextFile": True}
    whole, part, missing, written = fake.answers
    assert (whole, part, missing["code"], written) == ({"content": "1\r\n2\r\n3\n"}, {"content": "2\r\n"}, -32002, {})
    assert ((root / "d/b.txt").read_bytes(), done.envelope["artifacts"]) == (b"new\r\n", ["d/b.txt"])


def test_deny_tool_read_stops_a_read_request(fake):
    steps = read(fake.project.write("a.txt", "text")), say("ok")
    fake.script(*steps)
    (denial,) = fake.delegate("--deny-tool", "read").envelope["denied"]
    assert (denial["tool"], "denied" in fake.answers[0]["message"]) == ("read", True)


def test_a_read_request_needs_no_approval(fake):
    fake.script(read(fake.project.write("a.txt", "text")), say("ok"))
    assert (fake.delegate("--approval", "deny").reply, fake.answers) == ("ok", [{"content": "text"}])


def test_file_requests_obey_the_path_rules(fake, tmp_path):
    root, outside = fake.project.root, tmp_path / "outside.txt"
    outside.write_text("private")
    (root / "link").symlink_to(outside)
    paths = [outside, root / "../outside.txt", root / "link", fake.project.write(".env", "A=private"), "a\0b"]
    fake.script(*map(read, paths), *map(write, [*paths, root / ".git/config"]), request("fs/read_text_file"), say("ok"))
    assert fake.delegate("--approval", "allow").reply
    assert ["code" in answer for answer in fake.answers] == [True] * 12
    assert (outside.read_text(), (root / ".env").read_text()) == ("private", "A=private")


def test_a_write_request_needs_approval_unless_its_call_has_it(fake):
    root = fake.project.root
    fake.script(
        write(root / "a"), ask(write(root / "b"), end(), name="patch", kind="edit"), write(root / "c"), say("ok")
    )
    done = fake.delegate("--approval", "deny", "--allow-tool", "patch")
    assert ([(root / name).exists() for name in "abc"], len(done.envelope["denied"])) == ([False, True, False], 2)


def test_leave_to_read_a_file_is_no_leave_to_write_it(fake):
    file = fake.project.write("a.txt", "old")
    fake.script(ask(write(file), end(), kind="read", locations=[{"path": str(file)}]), say("ok"))
    done = fake.delegate("--approval", "deny", "--allow-tool", "read")
    assert (file.read_text(), [denial["tool"] for denial in done.envelope["denied"]]) == ("old", ["write"])
