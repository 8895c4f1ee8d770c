"""How each command-line agent is pointed at the scripted model, and what its tools are called.

A recipe writes the agent's settings into a throwaway home. They switch off its telemetry and its updates.
"""

from collections.abc import Callable
from typing import NamedTuple

from tests.benchmarks import installs
from tests.benchmarks.timing import new_id, write
from tests.mcp.support import SERVER
from tests.support import wire


class Recipe(NamedTuple):
    command: list
    env: dict
    protocol: str = "openai-chat"
    shell: Callable[[str], tuple] | None = None
    read: Callable[[str], tuple] | None = None
    edit: Callable[[str, str, str], tuple] | None = None


def flue_code(home, url):
    return Recipe(
        [installs.FLUE, "code", "-m", "go"],
        wire.environment("openai-chat", url),
        shell=lambda command: ("bash", {"command": command}),
        read=lambda path: ("read", {"path": path}),
        edit=lambda path, old, new: ("edit", {"path": path, "old_text": old, "new_text": new}),
    )


def claude_code(home, url):
    (program,) = installs.CLAUDE_CODE.folder.glob("node_modules/@anthropic-ai/claude-code-linux-*64/claude")
    switches = ("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "DISABLE_TELEMETRY", "DISABLE_AUTOUPDATER")
    return Recipe(
        [program, "-p", "go", "--model", "claude-sonnet-4-6", "--allowedTools", "Bash,Read,Edit"],
        {"ANTHROPIC_BASE_URL": url.removesuffix("/v1"), "ANTHROPIC_API_KEY": "none"} | dict.fromkeys(switches, "1"),
        "anthropic",
        shell=lambda command: ("Bash", {"command": command}),
        read=lambda path: ("Read", {"file_path": path}),
        edit=lambda path, old, new: ("Edit", {"file_path": path, "old_string": old, "new_string": new}),
    )


def codex(home, url):
    """The native program, without the Node script that usually starts it."""
    (program,) = installs.CODEX.folder.glob("node_modules/@openai/codex-linux-*/vendor/*/bin/codex")
    settings = f"""
        model = "scripted"
        model_provider = "scripted"
        check_for_update_on_startup = false
        web_search = "disabled"
        analytics.enabled = false
        feedback.enabled = false
        features = {{ plugins = false, apps = false }}
        model_providers.scripted = {{ name = "scripted", base_url = "{url}", wire_api = "responses" }}
    """
    write(home / ".codex/config.toml", settings)

    def shell(command):
        return "exec_command", {"cmd": command, "login": False}

    def edit(path, old, new):
        patch = f"*** Begin Patch\n*** Update File: {path}\n@@\n-{old}\n+{new}\n*** End Patch"
        return shell(f"apply_patch <<'EOF'\n{patch}\nEOF\n")

    command = [program, "exec", "--sandbox", "workspace-write", "go"]
    return Recipe(command, {}, "openai-responses", shell, lambda path: shell(f"cat {path}"), edit)


def crush(home, url):
    model = {"id": "scripted", "name": "scripted", "context_window": 1_000_000, "default_max_tokens": 32_000}
    switches = ("disable_metrics", "disable_provider_auto_update", "disable_default_providers")
    settings = {
        "options": dict.fromkeys(switches, True) | {"auto_lsp": False},
        "providers": {"scripted": {"type": "openai-compat", "base_url": url, "api_key": "none", "models": [model]}},
        "models": {size: {"provider": "scripted", "model": "scripted"} for size in ("large", "small")},
    }
    write(home / ".config/crush/crush.json", settings)
    return Recipe(
        [installs.CRUSH.folder / "bin/crush", "run", "--quiet", "--data-dir", home / "data", "go"],
        {},
        shell=lambda command: ("bash", {"command": command, "description": "Run it."}),
        read=lambda path: ("view", {"file_path": path}),
        edit=lambda path, old, new: ("edit", {"file_path": path, "old_string": old, "new_string": new}),
    )


def pi(home, url):
    model = {"id": "scripted", "contextWindow": 1_000_000}
    provider = {"baseUrl": url, "api": "openai-completions", "apiKey": "none", "models": [model]}
    write(home / ".pi/agent/models.json", {"providers": {"scripted": provider}})
    programs = installs.PI.folder / "node_modules/.bin"
    return Recipe(
        [programs / "node", programs / "pi", "-p", "--provider", "scripted", "--model", "scripted", "go"],
        {"PI_OFFLINE": "1", "PI_TELEMETRY": "0", "PI_SKIP_VERSION_CHECK": "1"},
        shell=lambda command: ("bash", {"command": command}),
        read=lambda path: ("read", {"path": path}),
        edit=lambda path, old, new: ("edit", {"path": path, "edits": [{"oldText": old, "newText": new}]}),
    )


def flue_run(home, url, hook="pass"):
    agent = write(home / "agent.py", f"import flue\n@flue.agent\ndef helper():\n    {hook}\n")
    return Recipe([installs.FLUE, "run", agent, "-m", "go"], wire.environment("openai-chat", url))


def aichat(home, url):
    client = {"type": "openai-compatible", "name": "scripted", "api_base": url, "models": [{"name": "scripted"}]}
    write(home / ".config/aichat/config.yaml", {"model": "scripted:scripted", "stream": True, "clients": [client]})
    return Recipe([installs.AICHAT.folder / "bin/aichat", "--session", new_id(), "--save-session", "go"], {})


def mods(home, url):
    api = {"base-url": url, "api-key": "none", "models": {"scripted": {"max-input-chars": 100_000}}}
    write(
        home / ".config/mods/mods.yml", {"default-model": "scripted", "default-api": "openai", "apis": {"openai": api}}
    )
    return Recipe([installs.MODS.folder / "bin/mods", "--quiet", "--raw", "go"], {})


def flue_with_mcp(home, url):
    return flue_run(home, url, f"flue.use_mcp_connection('s', command={SERVER!r})")


def claude_code_with_mcp(home, url):
    recipe = claude_code(home, url)
    servers = write(home / "mcp.json", {"mcpServers": {"s": {"command": SERVER[0], "args": SERVER[1:]}}})
    return recipe._replace(command=[*recipe.command, "--mcp-config", servers])
