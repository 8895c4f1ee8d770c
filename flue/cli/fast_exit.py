"""Spares Python its last searches for garbage, which take a quarter of a second once the MCP SDK is loaded."""

import gc
import io
import sqlite3
import sys

# Their finalizers only release what the system takes back at exit anyway, or warn about it.
_HARMLESS_MODULES = ("anyio", "asyncio", "_asyncio", "socket", "ssl", "subprocess")
_HARMLESS_TYPES = ("coroutine", "async_generator")


def skip_final_collection() -> None:
    """Those searches serve only to run finalizers. Skip them, unless something such as a file was left open."""
    objects = gc.get_objects()
    kinds = set(filter(_has_finalizer, set(map(type, objects))))
    if all(_is_closed(item) for item in objects if type(item) in kinds):
        # Python empties any module that outlives `sys.modules`, and so still frees the objects in its globals.
        modules: list[object] = [*sys.modules.values()]
        modules.append(modules)  # a frozen cycle is never freed
        gc.freeze()


def _has_finalizer(kind: type) -> bool:
    if str(kind.__module__).partition(".")[0] in _HARMLESS_MODULES or kind.__name__ in _HARMLESS_TYPES:
        return False
    return hasattr(kind, "__del__") or issubclass(kind, sqlite3.Connection)


def _is_closed(item: object) -> bool:
    if isinstance(item, sqlite3.Connection):
        try:
            _ = item.total_changes
        except sqlite3.ProgrammingError:
            return True
    try:
        return isinstance(item, io.IOBase) and item.closed
    except ValueError:  # a wrapper whose file was detached
        return True
