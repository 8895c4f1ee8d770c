"""The score of a run when there is no scorer: whether it gave what was expected."""

from typing import Any

from flue._util.text import from_json, json_copy
from flue.envelope import Result
from flue.errors import FlueError


def matches(result: Result[Any], expected: Any) -> bool:
    reply = result.reply.strip()
    if isinstance(expected, str) and reply == expected.strip():
        return True
    if result.result is not None:
        actual = json_copy(result.result)
    elif isinstance(expected, str):
        return False
    else:
        try:
            actual = from_json(reply)
        except ValueError:
            return False
    if isinstance(expected, dict) and isinstance(actual, dict):
        actual = {name: value for name, value in actual.items() if name in expected}
    return _equal(actual, expected)


def hint_for_mismatch(result: Result[Any], expected: Any) -> str | None:
    """Advice for a case that no result of this type could match."""
    if isinstance(expected, dict) or not isinstance(json_copy(result.result), dict):
        return None
    return (
        'the result is an object and "expected" is not, so the run scores 0; name the field, as in {"label": "bug"},'
        " or write a @scorer"
    )


def expected_in_cell(cell: str, result: Any) -> Any:
    """The value that a table's cell stands for, given the run's typed result."""
    actual = json_copy(result)
    text = cell.strip()
    if isinstance(actual, str) and not text.startswith('"'):  # so `7` is the label "7"
        return text
    if text in ("TRUE", "FALSE", "True", "False"):  # as spreadsheets and pandas write them
        return text.lower() == "true"
    try:
        return from_json(text)
    except ValueError as error:
        if text.startswith(("{", "[")):
            raise FlueError("usage_error", f'the cell "expected" is not valid JSON ({error}); correct it') from None
        return text


def _equal(actual: Any, expected: Any) -> bool:
    """Equality of JSON values, in which true is not 1."""
    if isinstance(actual, dict) and isinstance(expected, dict):
        return actual.keys() == expected.keys() and all(_equal(actual[name], expected[name]) for name in actual)
    if isinstance(actual, list) and isinstance(expected, list):
        return len(actual) == len(expected) and all(map(_equal, actual, expected))
    return isinstance(actual, bool) == isinstance(expected, bool) and bool(actual == expected)
