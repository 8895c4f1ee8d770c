"""The values of data libraries, converted whole."""

import numpy
import pandas
import polars
import pydantic
import pytest

from flue._util.text import json_copy, to_text

DAY = pandas.Timestamp("2030-01-02")


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (numpy.int64(2**60 + 1), 2**60 + 1),
        (numpy.float64(0.1), 0.1),
        (numpy.float32(0.1), 0.1),
        (numpy.float64("nan"), None),
        (numpy.bool_(True), True),
        (numpy.str_("a"), "a"),
        ({numpy.int64(1): numpy.uint8(2)}, {"1": 2}),
        (numpy.arange(2000).reshape(2, -1), [list(range(1000)), list(range(1000, 2000))]),
        (numpy.array(0.5, "float32"), 0.5),
        (numpy.array([[0.1, numpy.inf]], "float32"), [[0.1, None]]),
        (numpy.array(["2030-01-02", "NaT"], "datetime64[ns]"), ["2030-01-02T00:00:00.000000000", None]),
        (numpy.timedelta64(90, "s"), "PT90S"),
        (numpy.array([(1, "a")], [("n", "i4"), ("s", "U1")]), [{"n": 1, "s": "a"}]),
        (numpy.ma.array([1, 2], mask=[False, True]), [1, None]),
        (pandas.DataFrame({"n": [2**60 + 1, 2], "x": [0.5, None]}), [{"n": 2**60 + 1, "x": 0.5}, {"n": 2, "x": None}]),
        (pandas.DataFrame({"at": [DAY, None]}), [{"at": "2030-01-02T00:00:00"}, {"at": None}]),
        (pandas.DataFrame({"n": pandas.array([1, None], "Int64")}), [{"n": 1}, {"n": None}]),
        (pandas.DataFrame({"x": numpy.array([0.1], "float32")}), [{"x": 0.1}]),
        (pandas.DataFrame({"n": [1]}, index=["a"]), [{"index": "a", "n": 1}]),
        (pandas.DataFrame({"id": [0], "n": [1]}).set_index("id"), [{"id": 0, "n": 1}]),
        (pandas.DataFrame([[1, 2]], columns=["n", "n"]), [{"n": 1, "n_2": 2}]),
        (pandas.DataFrame({"g": ["a"], "n": [1]}).groupby("g").agg(["sum"]), [{"g": "a", "n.sum": 1}]),
        (pandas.DataFrame({"month": [DAY.to_period("M")]}), [{"month": "2030-01"}]),
        (pandas.DataFrame(), []),
        (pandas.Series([1, 2]), [1, 2]),
        (pandas.Series(["a", "b", "a"]).value_counts(), {"a": 2, "b": 1}),
        (pandas.Series([1, 2], index=["a", "a"]), [{"index": "a", "value": 1}, {"index": "a", "value": 2}]),
        (pandas.Series(["a", "a"]).unique(), ["a"]),
        ({DAY: pandas.NA}, {"2030-01-02T00:00:00": None}),
        (polars.DataFrame({"day": [DAY.date()], "x": [float("nan")]}), [{"day": "2030-01-02", "x": None}]),
        (polars.DataFrame({"n": [1]}).lazy(), [{"n": 1}]),
        (polars.Series([1, None]), [1, None]),
        (["\ud800", numpy.float64("nan")], ["\ufffd", None]),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_data_librarys_value_becomes_json(value, expected):
    assert json_copy(value) == expected


def test_a_numpy_number_inside_a_model_becomes_json():
    class Summary(pydantic.BaseModel):
        counts: dict

    assert json_copy(Summary(counts={"a": numpy.int64(1)})) == {"counts": {"a": 1}}


class Shape:
    def __str__(self):
        return "a circle"


def test_a_table_is_not_shortened_because_one_cell_is_no_json_value():
    text = to_text(pandas.DataFrame({"n": range(100), "shape": [Shape()] * 100}))
    assert '{"n":50,"shape":"a circle"}' in text


def test_a_value_that_json_cannot_hold_is_described():
    assert to_text(Shape()) == "a circle"
