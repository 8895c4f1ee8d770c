"""Digests of the user's code, which decide what a repeat with the same key may keep."""

import ast
import os
import sys
from collections.abc import Collection
from pathlib import Path

from flue._util.text import digest
from flue.errors import is_library

_OUR_FOLDER = f"{Path(__file__).parents[1]}{os.sep}"


def agent_digest(path: Path, scorer_names: Collection[str]) -> str:
    """The agent file without its scorers, since an edit to those does not change any answer."""
    module = ast.parse(path.read_bytes())
    module.body = [
        statement
        for statement in module.body
        if not (isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef) and statement.name in scorer_names)
    ]
    return digest(ast.unparse(module))


def scoring_digest() -> str:
    """All of the user's modules that have been imported, since a scorer may use a function or a judge from any."""
    modules = [module for name, module in list(sys.modules.items()) if name != "__main__"]
    files = {getattr(module, "__dict__", {}).get("__file__") for module in modules}
    own = [Path(file) for file in files if isinstance(file, str) and _is_users(file)]
    return digest(sorted(digest(file.read_bytes()) for file in own))


def _is_users(file: str) -> bool:
    return file.endswith(".py") and not (is_library(file) or file.startswith(_OUR_FOLDER)) and os.path.isfile(file)
