"""Skips Python's last garbage collections, which take a seventh of a run that has loaded the MCP SDK.

At exit those collections serve only to close what was left open. So they are skipped only when nothing was.
"""

import gc
import inspect
import io
import sys

# At exit, the objects of these modules only give back what the system takes back anyway, or warn about it.
_HARMLESS_MODULES = ("anyio", "asyncio", "_asyncio", "select", "socket", "ssl", "subprocess")
_HARMLESS_TYPES = ("coroutine", "async_generator")


def skip_final_collection() -> None:
    """Must be the last exit handler to run, since another may still open something."""
    if "mcp" not in sys.modules or _anything_is_open():
        return
    # Python empties any module that outlives `sys.modules`, and so still frees the objects in its globals.
    modules: list[object] = [*sys.modules.values()]
    modules.append(modules)  # a frozen cycle is never freed
    gc.freeze()


def _anything_is_open() -> bool:
    objects = gc.get_objects()
    held = gc.get_referents(*objects)  # the collector does not list most objects of types that are written in C
    kinds = set(filter(_closes_when_freed, {*map(type, objects), *map(type, held)}))
    if not all(issubclass(kind, io.IOBase) for kind in kinds):
        return True  # only a file can be asked whether it is closed
    return any(_is_open(item) for item in objects if type(item) in kinds)


def _closes_when_freed(kind: type) -> bool:
    if str(kind.__module__).partition(".")[0] in _HARMLESS_MODULES or kind.__name__ in _HARMLESS_TYPES:
        return False
    # A type that is written in C, such as a database connection, needs no `__del__` for that.
    return hasattr(kind, "__del__") or inspect.ismethoddescriptor(getattr(kind, "close", None))


def _is_open(file: io.IOBase) -> bool:
    try:
        return not file.closed
    except ValueError:  # a wrapper whose file was detached
        return False
