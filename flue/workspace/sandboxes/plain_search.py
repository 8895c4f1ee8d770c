"""Stands in for ripgrep, and prints what it would: `plain_search.py PATH [KIND PATTERN]`.

It is a program of its own, so that a pattern that takes for ever can be stopped.
"""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import suppress

_SKIPPED = {".git", "__pycache__", "node_modules"}


def files(path: str) -> Iterator[str]:
    if os.path.isfile(path):
        yield path
    for folder, folders, names in os.walk(path):
        if folder != path and ("pyvenv.cfg" in names or "CACHEDIR.TAG" in names):  # an environment or a cache
            folders.clear()
            continue
        folders[:] = sorted(set(folders) - _SKIPPED)
        found = (os.path.join(folder, name) for name in sorted(names))
        yield from (file for file in found if os.path.isfile(file) and not os.path.islink(file))


def matches(path: str, pattern: re.Pattern[str], named: bool) -> Iterator[str]:
    found = False
    with suppress(OSError), open(path, encoding="utf-8-sig", errors="replace", newline="\n") as file:
        for number, line in enumerate(file, 1):
            if "\0" in line and not named:
                if found:
                    yield f"{path}: WARNING: stopped searching binary file\n"
                return
            if pattern.search(line := line.rstrip("\r\n")):
                found = True
                yield f"{path}\0{number}:{line[:2000]}\n"


def main(path: str, kind: str = "", text: str = "") -> None:
    try:
        pattern = re.compile(re.escape(text) if kind == "--fixed-strings" else text)
    except re.error as error:
        print(f"regex parse error: {error}")
        sys.exit(2)
    for file in files(path):
        for record in matches(file, pattern, file == path) if kind else [f"{file}\0"]:
            sys.stdout.buffer.write(record.encode(errors="surrogateescape"))


if __name__ == "__main__":
    main(*sys.argv[1:])
