import json

import pytest

from flue.inputs import TEXT_BYTES
from tests.support.batch import batch, by_line, echo, jsonl, next_envelope, outcomes, start_batch
from tests.support.command import finish


@pytest.fixture(autouse=True)
def echoing(model):
    model.script(echo())


def test_each_line_gets_a_numbered_envelope_of_a_run(project):
    project.agent("""
        print("imported")

        @agent
        def hello():
            return f"The data is {use_initial_data()}."
    """)
    run = batch(project, jsonl("one") + "\n \t\n" + jsonl({"message": "four", "id": "c", "data": {"n": 4}}))
    envelopes = by_line(run)
    assert (run.status, list(envelopes), outcomes(run)) == (0, [1, 4], ["one", "four"])
    assert run.stderr.count("imported") == 1
    single = project.run("--id", "c").envelope
    assert envelopes[4].keys() == single.keys() | {"line"}
    assert envelopes[4]["uid"] == single["uid"]


def test_a_file_as_people_save_it_reads_as_a_clean_one(project):
    """Two files joined with their byte order marks, with CRLF, stray spaces, a blank line and no final newline."""
    first, second = '{"message": "caf\u00e9\u2028\u0085 one", "id": 17}', '{"message": "two", "id": null, "key": null}'
    project.write("in.jsonl", f"\ufeff{first}  \r\n \r\n\ufeff {second}".encode())
    run = project.flue("batch", "agent.py", "--input", "in.jsonl")
    assert (run.status, outcomes(run)) == (0, ["caf\u00e9\u2028\u0085 one", "two"])
    assert by_line(run)[1]["id"] == "17"


def test_a_bad_line_fails_alone_with_the_reason(project, model):
    bad = {
        '{"message": ': "not valid JSON",
        '[{"message": "a"}]': "not an object",
        '"text"': "not an object",
        '{"mesage": "a", "id": "typo"}': "'mesage'",
        '{"id": "a"}': '"message"',
        '{"message": 7}': '"message"',
        '{"message": " "}': "blank",
        '{"message": "a", "id": 1.5}': '"id" takes text',
        '{"message": "a", "id": true}': '"id" takes text',
        '{"message": "a", "id": ""}': '"id" takes text',
        '{"message": "a", "id": "a", "key": []}': '"key" takes text',
        '{"message": "a", "key": "k"}': 'an "id"',
        '{"message": "a", "data": NaN}': "NaN",
        '{"message": "a", "data": ' + "[" * 200 + "]" * 200 + "}": "nested",
        "[" * 200_000: "not valid JSON",
        json.dumps({"message": "x" * TEXT_BYTES}): "16 MB",
    }
    run = batch(project, "\n".join(bad) + "\n" + jsonl("fine"))
    *errors, last = by_line(run).values()
    assert (run.status, last["message"], len(model.requests)) == (1, "fine", 1)
    for envelope, words in zip(errors, bad.values(), strict=True):
        assert (envelope["outcome"], envelope["error"]["type"]) == ("error", "invalid_request")
        assert words in envelope["error"]["message"]
    assert errors[3]["id"] == "typo"


def test_a_lone_surrogate_in_a_message_is_replaced(project):
    run = batch(project, '{"message": "b\\ud800", "id": "c"}\n', "--key", "k")
    assert (run.status, outcomes(run)) == (0, ["b\ufffd"])


def test_bytes_that_are_not_utf8_are_never_replaced(project, model):
    fields = ['"message": "Müller"', '"id": "Möller"', '"id": "\\udcfc"', '"id": 1, "key": "ü"', '"data": [{"ü": 1}]']
    run = batch(project, "".join(f'{{"message": "hi", {field}}}\r\n' for field in fields).encode("cp1252"))
    assert (run.status, outcomes(run), model.requests) == (1, ["invalid_request"] * 5, [])
    assert all("as UTF-8" in envelope["error"]["message"] for envelope in run.lines)


def test_meta_is_copied_to_the_envelope_also_of_a_line_that_fails(project):
    run = batch(project, jsonl({"message": "a", "meta": {"n": [1]}}, {"message": " ", "meta": None}, "c"))
    assert [envelope.get("meta", "none") for envelope in by_line(run).values()] == [{"n": [1]}, None, "none"]


def test_the_model_sees_neither_meta_nor_expected(project, model):
    assert outcomes(batch(project, "Message,Team,Expected\nhi,unseen,unseen\n")) == ["hi"]
    assert "unseen" not in json.dumps(model.requests)


def test_a_template_builds_the_messages_of_a_spreadsheet(project):
    run = batch(project, "ID;Title\r\n007;Crash\r\n007;Typo\r\n".encode("utf-16"), "-m", "#{ID}: {Title}")
    assert outcomes(run) == ["#007: Crash", "#007: Typo"]
    assert by_line(run)[2]["meta"] == {"ID": "007", "Title": "Crash"}
    assert all(envelope["created"] for envelope in run.lines)


@pytest.mark.parametrize(
    ("text", "flags"), [("Dear team,\nplease look.\n", []), (jsonl({"title": "a"}, {"body": "b"}), ["-m", "{body}"])]
)
def test_unusable_input_is_one_error_before_any_model_call(project, model, text, flags):
    run = batch(project, text, *flags)
    run.error("usage_error", "error")
    assert ("line" in run.json, "completed" in run.stderr, model.requests) == (False, False, [])


def test_editing_meta_does_not_run_a_keyed_line_again(project, model):
    batch(project, jsonl({"message": "a", "meta": 1}), "--key", "k")
    again = batch(project, jsonl({"message": "a", "meta": 2, "expected": "A"}), "--key", "k")
    assert (again.json["meta"], len(model.requests)) == (2, 1)


def test_derived_ids_are_those_of_earlier_versions(project):
    run = batch(project, jsonl(*[{"message": "é", "data": {"b": 1.0, "a": None}, "id": None}] * 2), "--key", "k")
    assert [envelope["id"] for envelope in by_line(run).values()] == [
        "k-cf388003026779328f6f707b",
        "k-2fa5b1429847fb74631f3337",
    ]


def test_no_lines_are_a_success_with_no_output(project):
    run = batch(project, "\n")
    assert (run.status, run.stdout) == (0, "")


@pytest.mark.parametrize(
    ("first", "rest"),
    [
        (jsonl("first"), jsonl("second")),
        ('{\n  "message": "first"\n}\n', '{\n  "message": "second"\n}\n'),
        ('[{"message": "first"}', ', {"message": "second"}]'),
        ("message\r\nfirst\r\n", "second\r\n"),
    ],
    ids=["lines", "indented", "array", "table"],
)
def test_results_come_while_the_input_is_still_open(project, first, rest):
    process = start_batch(project, first)
    assert next_envelope(process)["message"] == "first"
    assert finish(process, rest.encode()).reply == "second"


@pytest.mark.parametrize("flags", [(), ("--input", "/dev/stdin")])
def test_a_tool_whose_child_reads_stdin_swallows_no_lines(project, flags):
    project.agent("""
        @agent
        def hello():
            use_tool(tool(name="ssh")(lambda: subprocess.check_output(["wc", "-c"], text=True).strip()))
    """)
    process = start_batch(project, jsonl("/ssh {}"), "--model", "flue/echo", *flags)
    assert next_envelope(process)["message"] == "0"
    assert outcomes(finish(process, jsonl("b", "c").encode())) == ["b", "c"]


@pytest.mark.parametrize(
    ("arguments", "type", "words"),
    [
        (["missing.py"], "module_not_found", "missing.py"),
        (["agent.py", "--input", "missing.jsonl"], "usage_error", "missing.jsonl"),
        (["agent.py", "--input", "."], "usage_error", "directory"),
        (["agent.py", "--concurrency", "0"], "usage_error", "--concurrency"),
        (["agent.py", "--key", "k", "--no-store"], "usage_error", "--no-store"),
        (["agent.py", "--key", ""], "usage_error", "--key"),
        (["agent.py", "--attach-file", "-"], "usage_error", "--input"),
        (["agent.py", "--schema", "-"], "usage_error", "--input"),
        (["agent.py", "--task-queue", "q"], "usage_error", "--temporal"),
        (["agent.py", "--audit", "agent.py"], "usage_error", "--audit"),
        (["agent.py", "--db", "agent.py/store.db"], "store_unavailable", "store.db"),
    ],
)
def test_what_stops_the_whole_batch_is_one_envelope_without_a_line(project, model, arguments, type, words):
    run = project.flue("batch", *arguments, input=jsonl("a", "b"))
    assert words in run.error(type, "error")
    assert ("line" in run.json, model.requests) == (False, [])


@pytest.mark.parametrize("text", ["", "message\n"])
def test_the_closing_line_says_that_there_was_no_input(project, text):
    assert batch(project, text).stderr == "! the input has no rows, so nothing ran\n"
