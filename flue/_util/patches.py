"""The difference between two JSON values, as a list of edits.

An edit is `[path]` to delete a key, `[path, value]` to set a value, or `[path, start, stop, items]` to replace a slice
of a list or a string. A path is a list of keys and indexes.
"""

import os
from collections.abc import Iterator, Sequence
from typing import Any

from flue._util.text import to_json

Edit = list[Any]

_SHORT_STRING = 64


def diff(old: Any, new: Any) -> list[Edit]:
    return list(_diff(old, new, []))


def apply(value: Any, edits: Sequence[Edit]) -> Any:
    """The edited value. `value` itself is not changed."""
    for path, *change in edits:
        value = _apply(value, path, change)
    return value


def common_ends(old: Any, new: Any) -> tuple[int, int]:
    """How many items at the start, and how many more at the end, two lists or two strings share."""
    start = len(os.path.commonprefix([old, new]))  # noqa: RUF071
    end = len(os.path.commonprefix([old[start:][::-1], new[start:][::-1]]))  # noqa: RUF071
    return start, end


def _diff(old: Any, new: Any, path: list[Any]) -> Iterator[Edit]:
    # Values are compared as JSON, because Python takes 1, 1.0 and True for equal, and ignores the order of keys.
    if to_json(old) == to_json(new):
        return
    if isinstance(old, dict) and isinstance(new, dict) and _keeps_order(old, new):
        yield from ([[*path, key]] for key in old if key not in new)
        for key, value in new.items():
            if key not in old:
                yield [[*path, key], value]
            else:
                yield from _diff(old[key], value, [*path, key])
    elif isinstance(old, list) and isinstance(new, list):
        yield from _diff_lists(old, new, path)
    elif isinstance(old, str) and isinstance(new, str) and len(new) > _SHORT_STRING:
        start, end = (len(old), 0) if new.startswith(old) else common_ends(old, new)
        yield [path, start, len(old) - end, new[start : len(new) - end]]
    else:
        yield [path, new]


def _keeps_order(old: dict[str, Any], new: dict[str, Any]) -> bool:
    """Whether deleting keys and adding keys at the end gives the order of `new`."""
    kept = [key for key in old if key in new]
    return list(new)[: len(kept)] == kept


def _diff_lists(old: list[Any], new: list[Any], path: list[Any]) -> Iterator[Edit]:
    if to_json(new[: len(old)]) == to_json(old):
        yield [path, len(old), len(old), new[len(old) :]]
        return
    old_items = list(map(to_json, old))
    new_items = list(map(to_json, new))
    start, end = common_ends(old_items, new_items)
    if not start and new_items and new_items[0] in old_items:  # a queue loses items at its front
        dropped = old_items.index(new_items[0])
        if old_items[dropped:] == new_items[: len(old) - dropped]:
            yield [path, 0, dropped, []]
            yield from _diff(old[dropped:], new, path)
            return
    paired = min(len(old), len(new)) - end
    for index in range(start, paired):
        if old_items[index] != new_items[index]:
            yield from _diff(old[index], new[index], [*path, index])
    if len(old) != len(new):
        yield [path, paired, len(old) - end, new[paired : len(new) - end]]


def _apply(value: Any, path: list[Any], change: list[Any]) -> Any:
    if not path:
        if len(change) == 1:
            return change[0]
        start, stop, items = change
        return value[:start] + items + value[stop:]
    key, *rest = path
    edited = value.copy()
    if rest or len(change) > 1:
        edited[key] = _apply(value[key], rest, change)
    elif change:
        edited[key] = change[0]
    else:
        del edited[key]
    return edited
