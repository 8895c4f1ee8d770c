"""The harnesses that flue knows: how each starts, and what makes it ask before it acts."""

import os
import shutil
from collections.abc import Mapping, Sequence

from msgspec import Struct

from flue.errors import FlueError


class Preset(Struct, frozen=True):
    name: str
    program: str
    arguments: tuple[str, ...] = ()
    package: str | None = None
    """Its npm package."""
    tested: str | None = None
    """The version that flue's tests drive."""
    asking_flag: tuple[str, ...] = ()
    """The flag, with its value, that makes it ask before it acts."""
    env: dict[str, str] = {}
    mode: str | None = None
    """The session mode in which it asks."""
    opencode_prefix: str | None = None
    """For opencode and its forks: how the names of its variables begin."""
    sends_late_text: bool = False
    """Whether it sends text after it has ended the turn."""

    def arguments_with(self, given: Sequence[str] = ()) -> tuple[str, ...]:
        """The preset's arguments around the user's own, which may spell out some of them."""
        flags = {argument.partition("=")[0] for argument in given}
        asking_flag = () if flags.intersection(self.asking_flag[:1]) else self.asking_flag
        return (*(argument for argument in self.arguments if argument not in flags), *given, *asking_flag)


_ASK = ("--approval-mode", "default")

PRESETS = (
    Preset("opencode", "opencode", ("acp",), "opencode-ai", "1.19.5", opencode_prefix="OPENCODE"),
    Preset("qwen", "qwen", ("--acp",), "@qwen-code/qwen-code", "0.24.4", _ASK, mode="default"),
    Preset("gemini", "gemini", ("--acp",), "@google/gemini-cli", "0.72.0", _ASK, mode="default"),
    Preset("claude", "claude-agent-acp", (), "@agentclientprotocol/claude-agent-acp", mode="default"),
    Preset("codex", "codex-acp", (), "@agentclientprotocol/codex-acp", mode="read-only"),
    Preset("copilot", "copilot", ("--acp", "--stdio"), "@github/copilot"),
    Preset("kimi", "kimi", ("acp",)),
    Preset("cursor", "cursor-agent", ("acp",)),
    Preset("goose", "goose", ("acp",), env={"GOOSE_MODE": "approve"}),
    Preset("codebuddy", "codebuddy", ("--acp",), "@tencent-ai/codebuddy-code", mode="default"),
    Preset("mimo", "mimo", ("acp",), "@mimo-ai/cli", opencode_prefix="MIMOCODE", sends_late_text=True),
)


def preset_for(program: str) -> Preset:
    """The preset with that name or program, in any folder. An unknown program gets an empty preset."""
    name = os.path.basename(program)
    for preset in PRESETS:
        if program == preset.name or name == preset.program:
            return preset
    return Preset(name, name)


def takes_files(command: Sequence[str]) -> bool:
    """Whether to offer a file system. gemini cannot create a file through one, and npx may hide its name."""
    return not any("gemini" in word for word in command)


def locate(program: str, env: Mapping[str, str]) -> str:
    """The absolute path, because the harness starts in another folder."""
    preset = preset_for(program)
    wanted = preset.program if program == preset.name else os.path.expanduser(program)
    if found := shutil.which(wanted, path=env.get("PATH")):
        return os.path.abspath(found)
    if preset.package:
        advice = f"Install it (npm install -g {preset.package}) and log in"
    elif " " in program:
        advice = "No shell is involved: give the program alone, and each of its arguments with --arg or in the list"
    else:
        advice = "Install it, or choose one of `flue presets`"
    raise FlueError("harness_unavailable", f"the harness {wanted!r} was not found, or is not executable. {advice}")
