"""Each input format, read into lines."""

import asyncio
import csv
import io
import json
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec import UNSET

from flue import FlueError
from flue.batch.lines import Reader
from flue.batch.rows.formats import read_rows
from flue.batch.source import Source
from flue.envelope import Envelope
from flue.inputs import TEXT_BYTES


@pytest.fixture
def read(tmp_path):
    def read(content, template=None):
        async def collect():
            return [line async for line in Reader(Source(tmp_path / "input"), None, (), template).lines()]

        (tmp_path / "input").write_bytes(content if isinstance(content, bytes) else content.encode())
        return asyncio.run(collect())

    return read


def messages(lines):
    """Each line's message by its number, or None for a line that fails."""
    return {line.number: None if isinstance(line.work, Envelope) else line.work.message for line in lines}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("text", "numbers"),
    [
        ('\n{"message": "é, a"}\n\n{"message": "b"}', [2, 4]),
        ('{\n  "message": "é, a",\n  "meta": [\n    {"}": "{"}\n  ]\n}\n{"id": 1,\n "message": "b"}\n', [1, 7]),
        ('[{"message": "é, a"}, {"message": "b"}]', [1, 2]),
        ('\n[\n{"message": "é, a"},\n{"message": "b"}\n]\n', [1, 2]),
        ('[{"message": "é, a"}][]\n[{"message": "b"}]', [1, 2]),
        ('n,Message\n1,"é, a"\n,\n\n2,b', [2, 5]),
        ("Amount, net;MESSAGE\n1,5;é, a\n2;b\n", [2, 3]),
        ("message\tn\tm\né, a\t1\t2\nb\t3\n", [2, 3]),
        ('n, message\n1, "é, a"\n2, b\n', [2, 3]),
        ('message\né, a\n"b"\n', [2, 3]),
        ("sep=;\nOpen issues;\n\nmessage;n\né, a;1\nmessage;n\nb;2\n", [5, 7]),
        ('"Long\nname",message\n"1\n2","é, a"\n3,b\n', [2, 3]),
    ],
    ids=range(12),
)
def test_every_format_gives_the_same_messages(read, text, numbers, ending, encoding):
    lines = read(text.replace("\n", ending).encode(encoding))
    assert messages(lines) == dict(zip(numbers, ["é, a", "b"], strict=True))


@pytest.mark.parametrize(
    "broken", ["not, json", "[1, 2]", "[INFO] started", '"text"', "{", '{"message": "a",', '{"message": "a', "\0"]
)
def test_a_broken_line_of_json_lines_fails_alone(read, broken):
    lines = read(f'{broken}\n {{"message": "a"}}\n{broken}\n{broken}\n{{"message": "b"}}\n{broken}')
    assert messages(lines) == {1: None, 2: "a", 3: None, 4: None, 5: "b", 6: None}


def test_a_broken_indented_object_fails_alone(read):
    text = '{\n  "message": "cut",\n{\n  "message": oops\n}\n{\n  "message": "a"\n}\n'
    assert messages(read(text)) == {1: None, 3: None, 6: "a"}


@pytest.mark.parametrize(
    ("rest", "words"),
    [
        (b', {"message": "cut', "not valid JSON at line 1"),
        (b',\n{"message": oops}]', "not valid JSON at line 2"),
        (b', {"message": "M\xfcller"}]', "save it as UTF-8"),
        (b", " + b"9" * 5000 + b"]", "not valid JSON"),
        (b", " + b"[" * 200_000, "nested"),
        (b', {"message": "' + b"x" * TEXT_BYTES * 2, "16 MB"),
    ],
    ids=["cut", "broken", "code page", "huge number", "deep", "long"],
)
def test_a_broken_array_ends_with_one_error(read, rest, words):
    first, second = read(b'[{"message": "a"}' + rest)
    assert (first.work.message, second.number) == ("a", 2)
    assert words in second.work.error.message


def test_an_array_reads_half_an_emoji_as_json_lines_do(read):
    row = '{"message": "\\ud83d\\u0041"}'
    assert read(f"[{row}]")[0].work.message == read(row)[0].work.message


@pytest.mark.parametrize("row", [b"1,a,b", b'1,"a"b', b"1,M\xfcller", b"1,"])
def test_a_broken_row_of_a_table_fails_alone(read, row):
    assert messages(read(b"n,message\n" + row + b"\n2,fine\n")) == {2: None, 3: "fine"}


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ("1,first\nsecond,x\n", {2: None, 3: None, 4: "fine"}),
        ("1,first\n\nsecond\nthird,x\n", {2: None, 4: None, 5: None, 6: "fine"}),
        ("1,a,x\nand more\n3,b,x\n", {2: "a", 3: None, 4: None, 5: "fine"}),
    ],
    ids=["middle column", "several lines", "first or last column"],
)
def test_a_line_break_outside_quotes_gives_no_rows_of_its_own(read, rows, expected):
    assert messages(read(f"n,message,label\n{rows}2,fine,y\n")) == expected


@pytest.mark.parametrize("rows", ["first\nsecond,x\n", "a,x\nmore of x\n"])
def test_the_error_for_a_broken_row_names_the_line_break(read, rows):
    assert "line break" in read(f"message,label\n{rows}")[-1].work.error.message


@pytest.mark.parametrize(
    "text", ["message,n,m\na,1\nb,2,x\n", "message,n,m,o\na,1,x\nb,2,x\n", "message,n\na\nb\n"], ids=range(3)
)
def test_a_row_may_leave_out_its_empty_last_cells(read, text):
    assert messages(read(text)) == {2: "a", 3: "b"}


def test_a_short_row_runs_even_if_the_rest_cannot_be_read(read):
    assert messages(read('message,n,m\na,1\n"b,2\nc,3\n')) == {2: "a", 3: None}


def test_a_quote_that_is_never_closed_is_named(read):
    first, second = read('message,n\na,1\n"b,2\nc,3\n')
    assert first.work.message == "a"
    assert "a quote in row 3 is not closed" in second.work.error.message


def test_tsv_without_quoting_keeps_its_quotes(read):
    assert messages(read('message\tn\n"Save" is 5" wide\t1\n')) == {2: '"Save" is 5" wide'}


def test_a_tables_other_columns_go_to_meta_as_text(read):
    (line,) = read(",ID,Message,Key,Expected,data,Label,Label,\n0, 007 ,hi,,42,1.0,a,b,\n")
    assert (line.work.id, line.work.key, line.work.data) == ("007", None, UNSET)
    assert line.meta == {"column 1": "0", "data": "1.0", "Label": "a", "Label_2": "b"}


def test_expected_tells_a_cell_from_json(read):
    lines = read("message,expected\na,42\nb,\n") + read('{"message": "a", "expected": "42"}')
    assert [(line.expected, line.is_from_table) for line in lines] == [("42", True), (UNSET, True), ("42", False)]


@pytest.mark.parametrize(
    ("content", "template", "words"),
    [
        ("title,body\na,b\n", None, "its first row has 'title', 'body'"),
        ("kind,text\nmessage,hello\nmail,hi\n", None, "row 2; remove the title rows"),
        ("Issues, March\nid,message\n1,a\n", None, "row 2; remove the title rows"),
        ("message,Message\na,b\n", None, "more than one column"),
        ("- message: a\n- message: b\n", None, "is not JSON Lines"),
        ('["a", "b"]', None, "is not JSON Lines"),
        (b"PK\x03\x04\x14\x00\x06\x00\xff", None, "as CSV"),
        ("message\na\n".encode("utf-16-le"), None, "not UTF-8"),
        ("Title;Body\na;b\n", "{Title} {Text}", "names {Text}, but the first row"),
        ('[{"title": "a"}]', "{title.text}", "names {title.text}, but the first row"),
        ("a,Expected\n1,2\n", "{a} {Expected}", "expected answer"),
        ("a\n1\n", "Triage this", "names no field"),
    ],
    ids=range(12),
)
def test_unusable_input_is_refused_whole(read, content, template, words):
    with pytest.raises(FlueError) as refusal:
        read(content, template)
    assert words in refusal.value.message


def test_a_template_takes_any_json_value(read):
    row = {"a b": "{n}", "n": 1.5, "user": {"login": "me"}, "tags": ["x"], "body": None, "id": [], "expected": 1}
    (line,) = read(json.dumps([row]), "{{{a b}}} {n} {user.login} {tags}{body}")
    assert (line.work.message, line.meta, line.expected) == ('{{n}} 1.5 me ["x"]', row, 1)


def test_a_templates_name_may_differ_in_letter_case(read):
    assert messages(read("TITLE,a,A\nx,1,2\n", "{title} {a} {A}")) == {2: "x 1 2"}


def test_a_footer_does_not_fill_a_template(read):
    assert messages(read("a,b,c\n1,2\nTotal: 1\n", "{a}{c}")) == {2: "1", 3: None}


def test_a_later_row_that_lacks_a_field_of_the_template_fails_alone(read):
    assert messages(read('{"a": "1"}\n{"b": "2"}\n{"a": "3"}', "{a}")) == {1: "1", 2: None, 3: "3"}


@pytest.mark.parametrize(
    ("start", "row", "end"), [("message,n\n", "a,1\n", ""), ("[", '{"message": "a"},', '{"message": "a"}]')]
)
def test_rows_are_not_held_in_memory(start, row, end):
    def pieces():
        yield start
        yield from [row] * 5000
        yield end

    list(read_rows(iter([start, row, end]), "it", None))  # imports the parser
    tracemalloc.start()
    count = sum(1 for _ in read_rows(pieces(), "it", None))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert count >= 5000
    assert peak < 200_000


cells = st.text(st.characters(codec="utf-8", exclude_characters="\0\ufeff"))
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | cells,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(cells, inner, max_size=3),
    max_leaves=5,
)


def fields_in(text):
    return [row.fields for row in read_rows(iter(io.StringIO(text, newline="")), "it", None)]


@given(st.lists(st.tuples(cells.filter(str.strip), cells)), st.sampled_from(",;\t|"))
def test_whatever_the_csv_module_writes_is_read_back(rows, delimiter):
    text = io.StringIO(newline="")
    csv.writer(text, delimiter=delimiter).writerows([("message", "other"), *rows])
    assert fields_in(text.getvalue()) == [{"message": message, "other": other} for message, other in rows]


@given(
    st.lists(st.dictionaries(cells, values, max_size=3), max_size=3), st.sampled_from([None, 1, 2, "\t"]), st.booleans()
)
def test_whatever_the_json_module_writes_is_read_back(rows, indent, is_ascii):
    assert fields_in(json.dumps(rows, indent=indent, ensure_ascii=is_ascii)) == rows
    assert fields_in("\n".join(json.dumps(row, indent=indent, ensure_ascii=is_ascii) for row in rows)) == rows


def test_a_key_column_without_an_id_is_copied_to_meta(read):
    assert read("Key;Message\nPROJ-1;crash\n")[0].meta == {"Key": "PROJ-1"}


def test_a_row_whose_template_fields_are_all_empty_fails(read):
    assert messages(read("n,title,body\n1,, \n2,crash,\n", "{title}: {body}")) == {2: None, 3: "crash: "}


@pytest.mark.parametrize("start", [b"PK\x03\x04\x14\x00", b"\xd0\xcf\x11\xe0\xa1\xb1"])
def test_a_workbook_is_to_be_saved_as_csv(read, start):
    with pytest.raises(FlueError, match="save the sheet as CSV"):
        read(start + b"\x00\xff\n")
