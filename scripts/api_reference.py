"""Prints docs/reference/api.md, from the signatures and docstrings of flue's public names."""

import ast
import inspect
import re
import subprocess
import sys
import textwrap
from typing import Any

import flue
import flue.testing
from flue.envelope import CallSummary, Envelope, PendingCall, Usage
from flue.runner.keywords import Keywords, Settings
from flue.runner.stream import RunStream

Function = ast.FunctionDef | ast.AsyncFunctionDef

# Types that users receive, but need not import.
RECEIVED = [Settings, Keywords, RunStream, Envelope, Usage, CallSummary, PendingCall]
# Only these members of the two classes are for users. The others serve flue's commands and runtime.
MEMBERS = {
    "Runner": {"__init__", "run", "arun", "stream", "close", "aclose"},
    "AgentRun": {"spec", "notify"},
}


def stub(value: Any) -> str:
    """The definition without its bodies, overloads and private members."""
    (node,) = ast.parse(textwrap.dedent(inspect.getsource(value))).body
    if isinstance(node, ast.ClassDef):
        node.keywords = []
        node.bases = [base for base in node.bases if ast.unparse(base) not in ("Struct", "Value")]
        node.body = [member for member in node.body if is_public(member, node.name)] or [ast.Expr(ast.Constant(...))]
    for function in [item for item in ast.walk(node) if isinstance(item, Function)]:
        function.body = function.body[:1] if ast.get_docstring(function) else [ast.Expr(ast.Constant(...))]
    return re.sub(r"""(?m)^( +)(?!"{3})(['"]).*\2$""", unquote_note, ast.unparse(node))


def is_public(member: ast.stmt, owner: str) -> bool:
    if not isinstance(member, Function):
        return not (isinstance(member, ast.AnnAssign) and ast.unparse(member.target).startswith("_"))
    if "overload" in map(ast.unparse, member.decorator_list):
        return False
    return member.name in MEMBERS[owner] if owner in MEMBERS else member.name == "__init__" or member.name[0] != "_"


def unquote_note(line: re.Match[str]) -> str:
    """`ast` prints the note under a field as a plain string."""
    return f'{line[1]}"""{ast.literal_eval(line[0].strip())}"""'


def section(title: str, values: list[Any]) -> str:
    return f"\n## {title}\n" + "".join(f"\n### {value.__name__}\n\n```pyi\n{stub(value)}\n```\n" for value in values)


public = [getattr(flue, name) for name in sorted(flue.__all__, key=str.lower)]
hooks = [value for value in public if value.__name__.startswith("use_")]
page = (
    "# Python API\n\nGenerated from the docstrings by `scripts/api_reference.py`.\n"
    + section("Functions", [value for value in public if inspect.isfunction(value) and value not in hooks])
    + section("Hooks", hooks)
    + section("Classes", [value for value in public if inspect.isclass(value)])
    + section("Types that you receive", RECEIVED)
    + section("flue.testing", [getattr(flue.testing, name) for name in flue.testing.__all__])
)
formatter = [sys.executable, "-m", "ruff", "format", "--line-length=120", "--stdin-filename=api.md"]
subprocess.run(formatter, input=page, text=True, check=True)
