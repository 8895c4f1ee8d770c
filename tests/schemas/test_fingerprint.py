"""Annotations that are made anew share a cached schema only if they say the same."""

from typing import Annotated, Literal

import msgspec
import pytest
from pydantic import AfterValidator, Field

from flue import use_tool
from flue.schemas.fingerprint import fingerprint
from flue.testing import render

MAKERS = [
    lambda n: Annotated[str, Field(max_length=n)],
    lambda n: Annotated[str, Field(pattern=f"a{n}")],
    lambda n: list[Annotated[int, Field(description=f"{n}", examples=[1])]] | None,
    lambda n: Annotated[int, msgspec.Meta(gt=n, examples=[5])],
    lambda n: Annotated[int, AfterValidator(lambda value: value), Field(gt=n)],
    lambda n: Literal[n, 3 - n],
]


@pytest.mark.parametrize("make", MAKERS)
def test_annotations_that_say_the_same_are_one_key(make):
    assert len({fingerprint(make(1)), fingerprint(make(1))}) == 1


@pytest.mark.parametrize("make", [*MAKERS, lambda n: Annotated[int, AfterValidator(lambda value: value + n)]])
def test_annotations_that_differ_are_two_keys(make):
    assert fingerprint(make(1)) != fingerprint(make(2))


def test_a_nested_tools_default_follows_its_closure():
    def default_of(number):
        def take(it: int = Field(default_factory=lambda: number)):
            return it

        return render(lambda: use_tool(take) and None).call("take")

    assert [default_of(1), default_of(2)] == [1, 2]
