from flue.display.table import table


def test_text_aligns_left_and_quantities_right():
    assert table(["ID", "N", "COST"], [["a", 1234, "$0.10"], ["longer", 5, "unknown"]]).splitlines() == [
        "ID          N     COST",
        "a       1,234    $0.10",
        "longer      5  unknown",
    ]


def test_wide_and_combining_characters_take_their_real_width():
    assert table(["A", "B"], [["日本", "x"], ["e\u0301", "y"]]) == "A     B\n日本  x\ne\u0301     y\n"


def test_a_cell_is_one_printable_line():
    assert table(["A", "B"], [["a\nb\x1b[31m\x07\ud800", None]]).splitlines()[1] == "a b\\u0007\ufffd  -"


def test_no_rows_leave_the_header():
    assert table(["A", "B"], iter([])) == "A  B\n"
