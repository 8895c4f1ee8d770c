"""Converts the tables, arrays and numbers of pandas, polars and numpy to plain values, with nothing left out.

The libraries are never imported here: a value of theirs exists only after the user's code has imported them.
"""

import sys
from collections.abc import Iterable
from typing import Any


def to_plain(value: Any) -> Any:
    """A simpler form of `value`, which may still hold values to convert. NotImplemented for any other library's."""
    libraries = {kind.__module__.partition(".")[0] for kind in type(value).__mro__}
    if "pandas" in libraries:
        return _from_pandas(value, sys.modules["pandas"])
    if "polars" in libraries:
        return _from_polars(value, sys.modules["polars"])
    if "numpy" in libraries:
        return _from_numpy(value, sys.modules["numpy"])
    if "pyarrow" in libraries and hasattr(value, "to_pylist"):
        return value.to_pylist()
    return NotImplemented


def _from_pandas(value: Any, pandas: Any) -> Any:
    if isinstance(value, pandas.DataFrame):
        return _records(value)
    if isinstance(value, pandas.Series):
        if not _has_meaningful_index(value):
            return _cells(value)
        labels = [_label(label) for label in value.index]
        if value.index.nlevels == 1 and len(set(labels)) == len(labels):
            return dict(zip(labels, _cells(value), strict=True))
        return _records(value.to_frame("value" if value.name is None else value.name))
    if isinstance(value, pandas.Index | pandas.api.extensions.ExtensionArray):
        return list(value)
    if value is pandas.NA or value is pandas.NaT:
        return None
    if isinstance(value, pandas.Timestamp | pandas.Timedelta):
        return value.isoformat()
    if isinstance(value, pandas.Period | pandas.Interval):
        return str(value)
    return NotImplemented


def _records(frame: Any) -> list[dict[str, Any]]:
    """An object for each row. The index comes first, unless it only counts the rows."""
    names = [_label(name) for name in frame.columns]
    columns = [_cells(column) for _, column in frame.items()]
    if _has_meaningful_index(frame):
        names[:0] = ["index" if name is None else _label(name) for name in frame.index.names]
        columns[:0] = [list(frame.index.get_level_values(level)) for level in range(frame.index.nlevels)]
    names = distinct(names)
    return [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]


def _has_meaningful_index(table: Any) -> bool:
    index = table.index
    counts_rows = index.dtype.kind in "iu" and index.tolist() == list(range(len(index)))
    return index.name is not None or not (counts_rows or index.empty)


def _cells(series: Any) -> list[Any]:
    # `tolist` would widen a 32-bit 0.1 to 0.10000000149011612.
    return list(series.array) if series.dtype.kind == "f" and series.dtype.itemsize < 8 else series.tolist()


def _label(label: Any) -> str:
    if isinstance(label, tuple):
        return ".".join(_label(level) for level in label if level != "")
    return str(label.isoformat() if hasattr(label, "isoformat") else label)


def distinct(names: Iterable[str]) -> list[str]:
    """The names of a table's columns, with a number added to each that repeats an earlier one."""
    taken: dict[str, int] = {}
    for name in names:
        candidate = name
        while candidate in taken:
            taken[name] += 1
            candidate = f"{name}_{taken[name]}"
        taken[candidate] = 1
    return list(taken)


def _from_polars(value: Any, polars: Any) -> Any:
    if isinstance(value, polars.LazyFrame):
        return value.collect()
    if isinstance(value, polars.DataFrame):
        return value.to_dicts()
    if isinstance(value, polars.Series):
        return value.to_list()
    return NotImplemented


def _from_numpy(value: Any, numpy: Any) -> Any:
    if isinstance(value, numpy.ndarray):
        if hasattr(value, "mask") or value.dtype.kind in "biuUO" or value.dtype == numpy.float64:
            return value.tolist()
        # `tolist` would turn a time in nanoseconds into a bare number, and drop the names of a record's fields.
        return list(numpy.asarray(value)) if value.ndim else value[()]
    if isinstance(value, numpy.datetime64 | numpy.timedelta64) and numpy.isnat(value):
        return None
    if isinstance(value, numpy.datetime64 | numpy.complexfloating):
        return str(value)
    if isinstance(value, numpy.timedelta64):
        return value.astype("timedelta64[us]").item()
    if isinstance(value, numpy.floating):
        return float(str(value))
    if isinstance(value, numpy.void) and value.dtype.names:
        return {name: value[name] for name in value.dtype.names}
    return value.item() if isinstance(value, numpy.generic) else NotImplemented
