from hypothesis import given
from hypothesis import strategies as st

from flue._util import patches
from flue._util.text import json_copy, to_json

LEAVES = st.sampled_from([0, 1, 1.0, True, None, "a", "x" * 70, "x" * 70 + "y", "y" + "x" * 70])
VALUES = st.recursive(
    LEAVES, lambda inner: st.lists(inner, max_size=5) | st.dictionaries(st.sampled_from("abc"), inner)
)


@given(VALUES, VALUES)
def test_the_edits_turn_the_old_value_into_the_new_and_leave_the_old_alone(old, new):
    before = to_json(old)
    assert to_json(patches.apply(old, json_copy(patches.diff(old, new)))) == to_json(new)
    assert to_json(old) == before


@given(st.integers(0, 500), st.integers(0, 3), st.integers(0, 3))
def test_the_edits_of_a_small_change_are_small(place, removed, added):
    old = {"work": {"items": [f"item {number}" for number in range(500)], "count": 1}}
    new = json_copy(old)
    new["work"]["items"][place : place + removed] = ["new"] * added
    assert len(to_json(patches.diff(old, new))) < 200
