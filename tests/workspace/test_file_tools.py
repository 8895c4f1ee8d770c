import os
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from flue.authoring.tools import ToolError
from flue.workspace.tools.editing import replace_text
from tests.support.command import finish
from tests.support.model import call, say
from tests.support.workspace import edit, read, write

PNG = b"\x89PNG\r\n\x1a\n" + bytes(40)


def test_a_sandbox_brings_six_tools_with_the_stated_parameters(perform, model):
    perform(read("agent.py"))
    assert {name: list(tool["parameters"]["properties"]) for name, tool in model.tools().items()} == {
        "read": ["path", "offset", "limit"],
        "write": ["path", "content"],
        "edit": ["path", "old_text", "new_text", "replace_all", "edits"],
        "bash": ["command", "timeout"],
        "grep": ["pattern", "path", "include", "literal", "context"],
        "glob": ["pattern", "path"],
    }


def test_read_gives_a_page_and_says_how_to_go_on(project, perform):
    project.write("long.txt", "".join(f"line {n}\n" for n in range(1, 2501)))
    first, rest, part, past, zero = perform(
        read("long.txt", limit=9999),
        read("long.txt", offset=2001),
        read("long.txt", offset=7, limit=2),
        read("long.txt", offset=2501),
        read("long.txt", offset=0),
    )
    assert first.endswith("line 2000\n[Lines 1-2000 are shown. Go on with offset=2001.]")
    assert rest == "".join(f"{n}\tline {n}\n" for n in range(2001, 2501))
    assert part.startswith("7\tline 7\n8\tline 8\n[")
    assert "has 2500 lines" in past
    assert "Invalid arguments" in zero


def test_pages_that_are_cut_by_size_join_up_without_a_gap(project, perform):
    text = "".join(f"{n} {'界' * 300}\n" for n in range(100))
    project.write("wide.txt", text)
    project.write("one-line.txt", "é" * 200_000 + "\nnext\n")
    first, cut, after = perform(read("wide.txt"), read("one-line.txt"), read("one-line.txt", offset=2))
    (second,) = perform(read("wide.txt", offset=int(re.search(r"offset=(\d+)", first)[1])))
    assert re.sub(r"(?m)^\d+\t", "", first.rpartition("[")[0] + second) == text
    assert cut.endswith("Go on with offset=2.]")
    assert max(len(first.encode()), len(cut.encode())) < 50_000
    assert after == "2\tnext\n"


def test_read_explains_what_it_cannot_show(project, perform):
    project.write("empty", b"")
    project.write("binary", b"a\0b")
    project.write("latin", b"\xef\xbb\xbfcaf\xe9")
    os.mkfifo(project.root / "pipe")
    results = perform(*map(read, ["empty", "binary", "latin", "pipe", "no such.txt", "a\0b"]))
    expected = ["is empty", "binary", "caf\ufffd", "not a regular file", "no such file", "NUL"]
    assert [word for word, result in zip(expected, results, strict=True) if word not in result] == []


def test_read_sends_an_image_only_if_it_is_one(project, perform, model):
    project.write("shot.png", b"<html>Not found</html>")
    project.write("huge.png", PNG + bytes(21 * 2**20))
    false, huge = perform(read("shot.png"), read("huge.png"))
    assert "not a PNG" in false
    assert "over 20 MB" in huge
    assert "base64" not in str(model.requests[-1])
    project.write("real", PNG)
    perform(read("real"))
    assert "data:image/png;base64,iVBOR" in str(model.requests[-1])


def test_write_makes_folders_and_keeps_every_byte(project, perform):
    perform(write("a/b/c.txt", "one\r\ntwo é"))
    assert (project.root / "a/b/c.txt").read_bytes() == "one\r\ntwo é".encode()
    assert os.listdir(project.root / "a/b") == ["c.txt"]


def test_an_edit_that_fails_changes_nothing_and_says_why(project, perform):
    file = project.write("f.py", b"if a:\n\tx = 1\n\tx = 1\n")
    results = perform(
        edit("f.py", "x = 1", "x = 2"),
        edit("f.py", "if a:\n    x", "y"),
        edit("f.py", "zzz", "y"),
        edit("f.py", "", "y"),
        edit("new/f.py", "a", "b"),
    )
    expected = ["2 times", "only in white space", "not found", "is empty", "no such file"]
    assert [word for word, result in zip(expected, results, strict=True) if word not in result] == []
    assert file.read_bytes() == b"if a:\n\tx = 1\n\tx = 1\n"
    assert not (project.root / "new").exists()


@pytest.mark.parametrize(
    ("before", "old", "new", "after"),
    [
        (b"one\r\ntwo\r\nthree\n", "one\ntwo", "1\n1.5\n2", b"1\r\n1.5\r\n2\r\nthree\n"),
        (b"one\r\ntwo\r\nthree\n", "three", "3\n4", b"one\r\ntwo\r\n3\n4\n"),
        (b"a\r\nb", "b", "b\nc", b"a\r\nb\r\nc"),
        (b"a\r\nb\nc", "a\nb\nc", "A\nB\nC", b"A\r\nB\nC"),
        (b"a\r\nb\r\n", "\nb", "\nc", b"a\r\nc\r\n"),
        (b"a\nb\n", "a\r\nb", "c\r\nd", b"c\nd\n"),
        (b"\xef\xbb\xbfa \xff\n", "a", r"\1 \g<0> $&", b"\xef\xbb\xbf\\1 \\g<0> $& \xff\n"),
    ],
)
def test_an_edit_follows_the_line_endings_and_leaves_other_bytes(before, old, new, after):
    assert replace_text(before, old, new, False) == (after, 1)


def test_a_file_that_is_not_utf_8_is_named_as_such_and_not_damaged(project, perform):
    file = project.write("old.py", b'name = "Jos\xe9"\ncity = "Koln"\n')
    *explained, edited = perform(
        read("old.py"),
        edit("old.py", "Jos\ufffd", "Ana"),
        edit("old.py", "Koln", "Köln"),
        write("old.py", 'name = "Jos\ufffd"\n'),
        write("old.py", 'name = "José"\n'),
        edit("old.py", "Koln", "Bonn"),
    )
    assert all("not UTF-8" in result for result in explained)
    assert ("Edited" in edited, file.read_bytes()) == (True, b'name = "Jos\xe9"\ncity = "Bonn"\n')


def test_write_keeps_the_byte_order_mark_that_read_does_not_show(project, perform):
    file = project.write("a.ps1", "\ufeffa\ufffd".encode())
    for content in ("b\ufffd", "\ufeffb\ufffd"):
        assert perform(read("a.ps1"), write("a.ps1", content), read("a.ps1"))[2] == "1\tb\ufffd"
        assert file.read_bytes() == "\ufeffb\ufffd".encode()


@pytest.mark.slow
@pytest.mark.parametrize("end", [b"\n", b"\r\n", b"\r"])
def test_a_million_replacements_do_not_take_for_ever(end):
    changed, _ = replace_text(b"0123456789abc," * 10**6 + end, ",", ",\n", True)
    assert changed.count(b",\r\n" if end == b"\r\n" else b",\n") == 10**6


def test_overlapping_matches_are_ambiguous():
    with pytest.raises(ToolError, match="2 times"):
        replace_text(b"x\nx\nx\n", "x\nx", "y", False)


@given(st.text("ab\n.", max_size=30), st.text("ab\n.", min_size=1, max_size=3), st.text("c\n\\", max_size=4))
def test_replace_all_agrees_with_plain_replacement_under_either_ending(text, old, new):
    text = f"start\n{text}{old}"
    for ending in ("\n", "\r\n") if old != new else ():
        changed, _ = replace_text(text.replace("\n", ending).encode(), old, new, True)
        assert changed.decode() == text.replace(old, new).replace("\n", ending)


def test_two_edits_in_a_turn_both_land_and_keep_the_mode_and_the_link(project, perform):
    script = project.write("run.sh", "one\ntwo\n")
    script.chmod(0o750)
    (project.root / "link.sh").symlink_to("run.sh")
    perform(edit("run.sh", "one", "1"), edit("link.sh", "two", "2"))
    assert (script.read_text(), script.stat().st_mode & 0o777) == ("1\n2\n", 0o750)
    assert (project.root / "link.sh").is_symlink()


def test_runs_that_edit_one_file_at_once_lose_nothing(project, model):
    project.agent("@agent\ndef worker():\n    use_sandbox(local())\n")
    file = project.write("shared.txt", "".join(f"<{run}{n}>\n" for run in "abc" for n in range(30)))

    def answer(request):
        if request["messages"][-1]["role"] == "tool":
            return say("done")
        run = request["messages"][-1]["content"]
        return call(*(edit("shared.txt", f"<{run}{n}>", "ok") for n in range(30)))

    model.script(answer)
    assert [finish(run).reply for run in [project.start_run(message=run) for run in "abc"]] == ["done"] * 3
    assert file.read_text() == "ok\n" * 90


def test_a_folders_name_does_not_become_a_file(project, perform):
    assert "names a folder" in perform(write("new/"))[0]
    assert not (project.root / "new").exists()


def test_read_lists_a_folder(project, perform):
    for name in ("src/b.py", "src/a/deep.py", "src/.env"):
        project.write(name, "x")
    (project.root / "empty").mkdir()
    assert perform(read("src"), read("src", offset=2), read("empty")) == ["a/\nb.py", "b.py", "[The folder is empty.]"]


def test_a_secret_over_several_lines_is_masked_without_shifting_the_numbers(project, perform):
    secret = "first-9f8e7d6c5b4a\nsecond-1a2b3c4d5e6f"
    project.write("a.txt", f"top\n{secret}\nbottom\n")
    assert perform(read("a.txt"), env={"MY_SECRET": secret}) == ["1\ttop\n2\t[masked]\n3\t[masked]\n4\tbottom\n"]


def edits(path, *pairs):
    return "edit", {"path": path, "edits": [{"old_text": old, "new_text": new} for old, new in pairs]}


def test_several_replacements_are_made_in_order(project, perform):
    file = project.write("a.txt", "one two")
    assert perform(edits("a.txt", ("one", "1"), ("1 two", "1 2"))) == ["Edited a.txt: 2 replacements."]
    assert file.read_text() == "1 2"


def test_no_replacement_is_made_if_one_fails(project, perform):
    file = project.write("a.txt", "one two")
    (result,) = perform(edits("a.txt", ("one", "1"), ("three", "3")))
    assert "edit 2 of 2: old_text was not found" in result
    assert file.read_text() == "one two"


def test_an_edit_without_new_text_deletes_nothing(project, perform):
    file = project.write("a.txt", "one")
    assert "Give old_text and new_text" in perform(("edit", {"path": "a.txt", "old_text": "one"}))[0]
    assert file.read_text() == "one"


def test_line_numbers_in_old_text_are_pointed_out(project, perform):
    project.write("a.txt", "one\ntwo\n")
    assert "Leave out the number" in perform(edit("a.txt", "1\tone\n2\ttwo", "x"))[0]


def test_write_does_not_replace_a_file_that_the_run_has_not_seen(project, perform):
    file = project.write("a.txt", "a day's work")
    assert "Read it first" in perform(write("a.txt"))[0]
    assert file.read_text() == "a day's work"


def test_write_replaces_a_file_that_was_read_or_written(project, perform):
    file = project.write("a.txt", "old")
    perform(read(file), write("./a.txt", "new"), write("b.txt", "one"), write("b.txt", "two"))
    assert (file.read_text(), (project.root / "b.txt").read_text()) == ("new", "two")


def test_a_read_before_a_pause_counts_for_the_approved_write(project, model):
    file = project.write("a.txt", "old")
    project.agent("@agent\ndef worker():\n    use_sandbox(local())\n")
    model.script(call(read("a.txt")), call(write("a.txt", "new")), say("done"))
    project.run("--id", "c", "--approval", "ask").error("approval_unavailable")
    assert project.flue("run", "agent.py", "--id", "c", "--approve", "all", "--json").reply == "done"
    assert file.read_text() == "new"


def test_write_does_not_overwrite_what_the_user_saved_after_the_read(project, session):
    notes = project.write("notes.md", "old")
    save = lambda: notes.write_text("old, and the user's")  # noqa: E731
    steps = (read("notes.md"), save, edit("notes.md", "old", "new"), write("notes.md", "model"))
    assert "has changed since" in session(*steps, flags=["--sandbox", "local"])[-1]
    assert notes.read_text() == "new, and the user's"


def test_write_replaces_a_file_that_only_the_model_has_edited_since_the_read(project, session):
    notes = project.write("notes.md", "old")
    session(read("notes.md"), edit("notes.md", "old", "new"), write("notes.md", "model"), flags=["--sandbox", "local"])
    assert notes.read_text() == "model"


def test_an_approved_write_does_not_overwrite_what_the_user_saved_during_the_pause(project, model):
    file = project.write("a.txt", "old")
    project.agent("@agent\ndef worker():\n    use_sandbox(local())\n")
    model.script(call(read("a.txt")), call(write("a.txt", "new")), say("done"))
    project.run("--id", "c", "--approval", "ask").error("approval_unavailable")
    file.write_text("old, and the user's")
    approved = project.flue("run", "agent.py", "--id", "c", "--approve", "all", "--json")
    assert (approved.envelope["usage"]["toolErrors"], file.read_text()) == (1, "old, and the user's")
