import pytest

from flue.envelope import Result
from flue.evals.matching import expected_in_cell, matches


@pytest.mark.parametrize(
    ("reply", "expected", "is_match"),
    [
        ("bug\n", "bug", True),
        ("Bug", "bug", False),
        ("7", "007", False),
        ("42", 42, True),
        ("1", True, False),
        ("forty-two", 42, False),
        ('{"a": 1, "b": 2}', {"a": 1}, True),
    ],
)
def test_a_reply(reply, expected, is_match):
    assert matches(Result(outcome="completed", message=reply, result=None), expected) is is_match


@pytest.mark.parametrize(
    ("result", "expected", "is_match"),
    [
        ({"a": 1, "b": 2}, {"a": 1.0}, True),
        ({"a": 1}, {"a": 1, "b": None}, False),
        ({"a": 1}, {"a": True}, False),
        ({"a": {"b": 1, "c": 2}}, {"a": {"b": 1}}, False),
        ((1, 2), [1, 2], True),
        ([1, 2], [1], False),
        (False, False, True),
        ("bug", "bug", True),
    ],
)
def test_a_typed_result(result, expected, is_match):
    assert matches(Result(outcome="completed", message="", result=result), expected) is is_match


@pytest.mark.parametrize(
    ("cell", "result", "value"),
    [("7", "7", "7"), ('"bug"', "bug", "bug"), ("7", 7, 7), ("TRUE", True, True), ("bug", {}, "bug"), ("[1]", [], [1])],
)
def test_a_cell_is_read_to_suit_the_result(cell, result, value):
    assert repr(expected_in_cell(cell, result)) == repr(value)
