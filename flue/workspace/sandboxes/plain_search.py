"""Stands in for ripgrep, and prints what ripgrep would: `plain_search.py CHECKOUT PATH [KIND PATTERN]`.

It is a program of its own, so that a pattern that takes for ever can be stopped.
"""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from pathspec import GitIgnoreSpec

# Each ignore file's rules with the absolute folder that they start from, the innermost first.
IgnoreRules = list[tuple[str, GitIgnoreSpec]]

_IGNORE_FILES = (".git/info/exclude", ".gitignore", ".ignore")


def files(path: str, checkout: str) -> Iterator[str]:
    if os.path.isfile(path):
        yield path
        return
    rules: IgnoreRules = []
    for folder in reversed(Path(os.path.abspath(path)).parents):
        if folder.is_relative_to(checkout):
            rules = _add_rules(str(folder), rules)
    is_ignored = _is_ignored(os.path.join(os.path.abspath(path), ""), rules)
    yield from _walk(path, [] if is_ignored else rules)  # an ignored folder is searched when it is asked for


def _walk(folder: str, rules: IgnoreRules) -> Iterator[str]:
    absolute = os.path.abspath(folder)
    rules = _add_rules(absolute, rules)
    try:
        entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
    except OSError:
        return
    for entry in entries:
        if entry.name == ".git":
            continue
        if entry.is_dir(follow_symlinks=False):
            if not _is_ignored(f"{absolute}/{entry.name}/", rules):
                yield from _walk(entry.path, rules)
        elif entry.is_file(follow_symlinks=False) and not _is_ignored(f"{absolute}/{entry.name}", rules):
            yield entry.path


def _add_rules(folder: str, rules: IgnoreRules) -> IgnoreRules:
    paths = filter(os.path.isfile, (os.path.join(folder, name) for name in _IGNORE_FILES))
    lines = [line for path in paths for line in _valid_lines(path)]
    return [(os.path.join(folder, ""), GitIgnoreSpec.from_lines(lines)), *rules] if lines else rules


def _valid_lines(path: str) -> Iterator[str]:
    """Git passes over a line that it cannot parse, whereas pathspec would refuse the whole file."""
    with suppress(OSError), open(path, encoding="utf-8-sig", errors="surrogateescape") as file:
        for line in file.read().splitlines():
            with suppress(ValueError, re.error):
                GitIgnoreSpec.from_lines([line])
                yield line


def _is_ignored(path: str, rules: IgnoreRules) -> bool:
    for folder, spec in rules:
        ignored = spec.check_file(path.removeprefix(folder)).include
        if ignored is not None:
            return ignored
    return False


def matches(path: str, pattern: re.Pattern[str], *, even_binary: bool) -> Iterator[str]:
    found = False
    with suppress(OSError), open(path, encoding="utf-8-sig", errors="replace", newline="\n") as file:
        for number, line in enumerate(file, 1):
            if "\0" in line and not even_binary:
                if found:
                    yield f"{path}: WARNING: stopped searching binary file\n"
                return
            if pattern.search(line := line.rstrip("\r\n")):
                found = True
                yield f"{path}\0{number}:{line[:2000]}\n"


def main(checkout: str, path: str, kind: str = "", text: str = "") -> None:
    try:
        pattern = re.compile(re.escape(text) if kind == "--fixed-strings" else text)
    except re.error as error:
        print(f"regex parse error: {error}")
        sys.exit(2)
    for file in files(path, checkout):
        records = matches(file, pattern, even_binary=file == path) if kind else [f"{file}\0"]
        for record in records:
            sys.stdout.buffer.write(record.encode(errors="surrogateescape"))


if __name__ == "__main__":
    main(*sys.argv[1:])
