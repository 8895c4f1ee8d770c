"""Installs flue and each peer into a folder of its own, under $PEERS or ~/.cache/flue-peers."""

import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

REPOSITORY = Path(__file__).resolve().parents[2]
CACHE = Path(os.environ.get("PEERS") or Path.home() / ".cache/flue-peers")
FLUE = CACHE / "flue/bin/flue"
PYTHON = CACHE / "flue/bin/python"


class Install(NamedTuple):
    name: str
    installer: Callable[[Path, list[str]], None]
    packages: str

    @property
    def folder(self):
        return CACHE / self.name

    def install(self):
        marker = self.folder / "installed.txt"
        if marker.exists() and marker.read_text() == self.packages:
            return
        print(f"installing {self.packages} ...", file=sys.stderr)
        shutil.rmtree(self.folder, ignore_errors=True)
        self.installer(self.folder, self.packages.split())
        marker.write_text(self.packages)


def with_pip(folder, arguments):
    if not (folder / "bin/pip").exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    subprocess.run([folder / "bin/pip", "install", "--quiet", "--disable-pip-version-check", *arguments], check=True)


def with_npm(folder, packages):
    """The packages get a Node of their own, which is `node_modules/.bin/node`."""
    folder.mkdir(parents=True)
    (folder / "package.json").write_text('{"type": "module", "private": true}')
    subprocess.run(["npm", "install", "--silent", "node@24"], cwd=folder, check=True)
    env = os.environ | {"PATH": f"{folder / 'node_modules/.bin'}{os.pathsep}{os.environ['PATH']}"}
    subprocess.run(["npm", "install", "--silent", "--ignore-scripts", *packages], cwd=folder, env=env, check=True)


def with_conda(folder, packages):
    command = ["micromamba", "create", "--quiet", "--yes", "--prefix", folder, "--channel", "conda-forge", *packages]
    subprocess.run(command, check=True, stdout=sys.stderr)


def install_flue():
    """This checkout as it stands, and as a user has it: from a wheel, with its bytecode."""
    with_pip(CACHE / "flue", ["--constraint", REPOSITORY / ".ci/constraints.txt", f"{REPOSITORY}[postgres]"])


FLUE_JS = Install("flue-js", with_npm, "@flue/cli@2.0.3 @flue/runtime@2.0.3 @earendil-works/pi-ai@0.83.0 valibot")
LLM = Install("llm", with_pip, "llm==0.38")
AGNO = Install("agno", with_pip, "agno==3.3.7 openai sqlalchemy[asyncio]")
OPENAI_AGENTS = Install("openai-agents", with_pip, "openai-agents==0.30.0")
PYDANTIC_AI = Install("pydantic-ai", with_pip, "pydantic-ai-slim[openai]==2.85.0")
CLAUDE_CODE = Install("claude-code", with_npm, "@anthropic-ai/claude-code@2.1.358")
CODEX = Install("codex", with_npm, "@openai/codex@0.177.4")
PI = Install("pi", with_npm, "@earendil-works/pi-coding-agent@1.12.0")
CRUSH = Install("crush", with_conda, "crush=0.46.1")
AICHAT = Install("aichat", with_conda, "aichat=0.30.0")
MODS = Install("mods", with_conda, "mods=1.8.1")
AIOHTTP = Install("aiohttp", with_pip, "aiohttp==3.14.5")
ACPX = Install("acpx", with_npm, "acpx@0.19.1")
