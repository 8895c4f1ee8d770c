"""The examples in the docs run, and the generated pages are current.

A page runs from top to bottom in a scratch project. A fenced block with `title="NAME"` is written to that file, a plain
`python` or `sh` block is run, and any other is only shown.
"""

import re
import shutil
import subprocess
import sys
from typing import get_args

import pytest

from flue.errors import ErrorType
from tests.support.command import REPOSITORY

DOCS = REPOSITORY / "docs"
PAGES = [REPOSITORY / "README.md", *sorted(DOCS.rglob("*.md"))]
BLOCK = re.compile(r'^(`{3,})(\w*)(?: title="([^"]+)")?\n(.*?)^\1$', re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(REPOSITORY)))
def test_the_examples_run(project, page):
    shutil.copytree(REPOSITORY / "examples", project.root / "examples")
    env = project.env | {"FLUE_MODEL": "flue/echo"}
    for _, language, title, code in BLOCK.findall(page.read_text()):
        if title:
            project.write(title, code.encode())
        elif language in ("python", "sh"):
            if "jq " in code and not shutil.which("jq"):
                pytest.skip("jq is not installed")
            script = project.write(f"block.{language}", code.encode())
            command = [sys.executable] if language == "python" else ["bash", "-euo", "pipefail"]
            run = subprocess.run(
                [*command, script], cwd=project.root, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True
            )
            assert run.returncode == 0, f"{code}\n{run.stdout}\n{run.stderr}"


@pytest.mark.parametrize(
    "page", [*PAGES, REPOSITORY / "CONTRIBUTING.md"], ids=lambda page: str(page.relative_to(REPOSITORY))
)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", BLOCK.sub("", page.read_text())):
        file = page.parent / target if target else page
        assert file.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]


def test_the_index_lists_every_page():
    index = (DOCS / "README.md").read_text()
    pages = [page.relative_to(DOCS) for page in PAGES[1:] if page.name != "README.md"]
    assert [page for page in pages if f"({page})" not in index] == []


def test_every_error_type_has_its_cure():
    assert sorted(re.findall(r"^\| `(\w+)` \|", (DOCS / "reference/errors.md").read_text(), re.MULTILINE)) == sorted(
        get_args(ErrorType)
    )


def test_the_command_reference_is_current():
    generated = subprocess.check_output([sys.executable, REPOSITORY / "scripts/command_reference.py"], text=True)
    assert (DOCS / "reference/commands.md").read_text() == generated, (
        "run scripts/command_reference.py > docs/reference/commands.md"
    )


def test_the_api_reference_is_current():
    generated = subprocess.check_output([sys.executable, REPOSITORY / "scripts/api_reference.py"], text=True)
    assert (DOCS / "reference/api.md").read_text() == generated, "run scripts/api_reference.py > docs/reference/api.md"


def test_the_tutorial_and_the_guides_stay_short():
    pages = [DOCS / "tutorial.md", *(DOCS / "guides").glob("*.md")]
    assert sum(len(page.read_text().split()) for page in pages) < 10_000
