"""The project's root and its settings."""

import os
import stat
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from flue.errors import FlueError
from flue.inputs import read_text

CONFIG_FILE = "flue.config.toml"
CACHE_FOLDER = ".flue_cache"
_CONFIG_FORMATS = {
    "toml",
    "toml.txt",
    "json",
    "jsonc",
    "yaml",
    "yml",
    "ini",
    "py",
    "js",
    "cjs",
    "mjs",
    "ts",
    "cts",
    "mts",
}

Protocol = Literal["openai-chat", "openai-responses", "anthropic", "gemini"]
Price = Annotated[float, msgspec.Meta(ge=0)]
Count = Annotated[int, msgspec.Meta(gt=0)]


class _Table(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    pass


class ProviderConfig(_Table, frozen=True):
    protocol: Protocol | None = None
    base_url: str | None = None
    api_key_env: str | None = None
    region: str = ""
    project: str = ""
    headers: dict[str, str] = {}
    extra: dict[str, Any] = {}
    profile: str | None = None


class ModelConfig(_Table, frozen=True):
    """Prices are USD per million tokens."""

    base_model: str | None = None
    """The model behind a name of the user's own, such as an Azure deployment."""
    context_window: Count | None = None
    max_tokens: Count | None = None
    input_price: Price | None = None
    output_price: Price | None = None
    cached_price: Price | None = None
    cache_write_price: Price | None = None
    headers: dict[str, str] = {}
    extra: dict[str, Any] = {}


class Config(_Table, frozen=True):
    db: str | None = None
    model: str | None = None
    thinking: Literal["off", "low", "medium", "high", "max"] | None = None
    providers: dict[str, ProviderConfig] = {}
    models: dict[str, ModelConfig] = {}

    @property
    def default_model(self) -> str:
        return (os.environ.get("FLUE_MODEL", "").strip() or self.model or "").strip()


class Project(msgspec.Struct, frozen=True):
    root: Path
    config: Config = Config()


def find_root(start: Path | None = None) -> Path:
    """The nearest folder upward that marks a project, else `start`."""
    try:
        start = (start or Path.cwd()).resolve()
    except FileNotFoundError:
        raise FlueError("usage_error", "the current folder no longer exists; change to one that does") from None
    for folder in (start, *start.parents):
        # Anyone could have planted settings in a parent such as /tmp.
        if folder != start and folder.stat().st_mode & stat.S_IWOTH:
            continue
        if any(os.path.exists(folder / marker) for marker in (CONFIG_FILE, "pyproject.toml", ".git")):
            return folder
    return start


def load_project(root: Path) -> Project:
    file, table = read_settings(root)
    try:
        return Project(root, msgspec.convert(table, Config))
    except msgspec.ValidationError as error:
        raise FlueError("config_invalid", f"{file}: {error}. {_known_keys(str(error))}") from None


def config_files(root: Path) -> list[Path]:
    """The files that are meant as flue's config, in any format. Backups and examples are not."""
    found = root.glob("flue.config.*")
    return sorted(file for file in found if file.name.removeprefix("flue.config.") in _CONFIG_FORMATS)


def read_settings(root: Path) -> tuple[Path, Any]:
    """The file that holds the settings, and their table, unchecked."""
    for other in config_files(root):
        if other.name != CONFIG_FILE:
            raise FlueError("config_invalid", f"{other} is not read: put the settings in {CONFIG_FILE} and remove it")
    if (file := root / CONFIG_FILE).exists():
        return file, _parse(file, read_text(file, "config_invalid"))
    # Most pyproject files say nothing of flue, and need no parser.
    file = root / "pyproject.toml"
    if file.is_file() and "flue" in (text := read_text(file, "config_invalid")):
        tools = _parse(file, text).get("tool", {})
        return file, tools.get("flue", {}) if isinstance(tools, dict) else {}
    return file, {}


def _parse(file: Path, text: str) -> dict[str, Any]:
    import tomllib

    try:
        return tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise FlueError("config_invalid", f"{file} is not valid TOML: {error}. Correct it") from None


def _known_keys(problem: str) -> str:
    table = ProviderConfig if "$.providers" in problem else ModelConfig if "$.models" in problem else Config
    return f"The keys there are {', '.join(table.__struct_fields__)}"
