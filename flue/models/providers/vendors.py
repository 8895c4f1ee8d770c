"""The built-in and configured providers, and how each is reached."""

import os
import re
from urllib.parse import urlsplit

from msgspec import Struct
from msgspec.structs import replace

from flue._util import redaction
from flue.errors import FlueError
from flue.interfaces.model import Model
from flue.models.endpoint import Endpoint, Key
from flue.project.config import CONFIG_FILE, Config, Protocol


class Provider(Struct, frozen=True):
    name: str
    protocol: Protocol
    base_url: str = ""
    url_variables: tuple[str, ...] = ()
    key_variables: tuple[str, ...] = ()
    """The first that is set wins."""
    needs_key: bool = True
    headers: dict[str, str] = {}


def _compatible(name: str, base_url: str, needs_key: bool = True) -> Provider:
    prefix = name.upper().replace("-", "_")
    return Provider(name, "openai-chat", base_url, (f"{prefix}_BASE_URL",), (f"{prefix}_API_KEY",), needs_key)


_BUILT_IN = (
    Provider(
        "anthropic",
        "anthropic",
        "https://api.anthropic.com",
        ("ANTHROPIC_BASE_URL",),
        ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"),
    ),
    Provider("openai", "openai-responses", "https://api.openai.com/v1", ("OPENAI_BASE_URL",), ("OPENAI_API_KEY",)),
    Provider(
        "google",
        "gemini",
        "https://generativelanguage.googleapis.com",
        ("GOOGLE_GEMINI_BASE_URL",),
        ("GOOGLE_API_KEY", "GEMINI_API_KEY"),
    ),
    Provider("azure", "openai-chat", "", ("AZURE_OPENAI_ENDPOINT",), ("AZURE_OPENAI_API_KEY",)),
    _compatible("openrouter", "https://openrouter.ai/api/v1"),
    _compatible("groq", "https://api.groq.com/openai/v1"),
    _compatible("deepseek", "https://api.deepseek.com"),
    _compatible("mistral", "https://api.mistral.ai/v1"),
    _compatible("xai", "https://api.x.ai/v1"),
    _compatible("together", "https://api.together.ai/v1"),
    replace(
        _compatible("ollama", "http://localhost:11434/v1", False), url_variables=("OLLAMA_BASE_URL", "OLLAMA_HOST")
    ),
    _compatible("vllm", "http://localhost:8000/v1", False),
    _compatible("llamacpp", "http://localhost:8080/v1", False),
    _compatible("openai-compatible", "", False),
)
BUILT_IN = {provider.name: provider for provider in _BUILT_IN}


def find_provider(name: str, config: Config) -> Provider | None:
    """A built-in provider with the config's changes, or one of the config's own, which inherits no key."""
    if (settings := config.providers.get(name)) is None:
        return BUILT_IN.get(name)
    provider = BUILT_IN.get(name) or Provider(name, "openai-chat", needs_key=False)
    if settings.base_url is not None:
        provider = replace(provider, base_url=settings.base_url.strip(), url_variables=())
    if settings.api_key_env is not None:
        variable = settings.api_key_env.strip()
        if variable and not (variable.isascii() and variable.isidentifier()):
            problem = f"api_key_env of [providers.{name}] must be the name of a variable, not the key itself"
            raise FlueError("config_invalid", f"{problem}; correct it in {CONFIG_FILE}")
        provider = replace(provider, key_variables=(variable,) if variable else (), needs_key=bool(variable))
    return replace(provider, protocol=settings.protocol or provider.protocol, headers=settings.headers)


def is_configured(provider: Provider, config: Config) -> bool:
    """Whether the user has set this provider up. A local server is never looked for unasked."""
    if provider.needs_key:
        return bool(_first_set(provider.key_variables)[1])
    return provider.name in config.providers or bool(_first_set(provider.url_variables)[1])


def connect(provider: Provider, id: str, config: Config) -> Model:
    name, endpoint, protocol = f"{provider.name}/{id}", endpoint_of(provider), provider.protocol
    chosen = provider.name in config.providers and config.providers[provider.name].protocol
    if provider.name == "azure" and not chosen and id.startswith(("gpt-5", "gpt-6", "gpt-7", "o1", "o3", "o4")):
        protocol = "openai-responses"  # the newer of these refuse tools with reasoning over Chat Completions
    if protocol == "openai-chat":
        from flue.models.protocols.chat import ChatModel

        return ChatModel(name, endpoint)
    if protocol == "openai-responses":
        from flue.models.protocols.responses import ResponsesModel

        return ResponsesModel(name, endpoint)
    if protocol == "anthropic":
        from flue.models.protocols.anthropic import AnthropicModel

        return AnthropicModel(name, endpoint)
    from flue.models.protocols.gemini import GeminiModel

    return GeminiModel(name, endpoint)


def endpoint_of(provider: Provider) -> Endpoint:
    key = _key(provider)
    headers = {"anthropic-version": "2023-06-01"} if provider.protocol == "anthropic" else {}
    if key.value:
        headers |= _key_header(provider, key)
    for name, value in provider.headers.items():
        if not (name.replace("-", "_").isidentifier() and (name + value).isascii() and value.strip().isprintable()):
            problem = f"the header {name!r} of [providers.{provider.name}] holds a character that HTTP cannot carry"
            raise FlueError("config_invalid", f"{problem}; correct it in {CONFIG_FILE}")
        headers[name.lower()] = value.strip()
        if any(word in name.lower() for word in ("auth", "key", "token", "secret")):
            redaction.register(value.strip().rpartition(" ")[2])
    return Endpoint(_base_url(provider), headers, key)


def _key_header(provider: Provider, key: Key) -> dict[str, str]:
    if provider.name == "azure":
        return {"api-key": key.value}
    if provider.protocol == "gemini":
        return {"x-goog-api-key": key.value}
    if provider.protocol == "anthropic" and key.variable != "ANTHROPIC_AUTH_TOKEN":
        return {"x-api-key": key.value}
    return {"authorization": f"Bearer {key.value}"}


def _key(provider: Provider) -> Key:
    variable, value = _first_set(provider.key_variables)
    if provider.needs_key and not value:
        names = " or ".join(provider.key_variables)
        raise FlueError("credentials_missing", f"{provider.name} needs a key: set {names} in the shell or in .env")
    redaction.register(value)
    if not (value.isascii() and value.isprintable()) or " " in value:
        raise FlueError("credentials_missing", f"{variable} holds a character that no key has; paste the key again")
    return Key(variable, value)


def _base_url(provider: Provider) -> str:
    variable, url = _first_set(provider.url_variables)
    source = variable if url else f"base_url of [providers.{provider.name}]"
    if not (url := (url or provider.base_url).rstrip("/")):
        if variable:
            raise FlueError("credentials_missing", f"{provider.name} needs {variable}; set it in the shell or in .env")
        raise FlueError("config_invalid", f"{source} is missing; set it in {CONFIG_FILE}")
    if source == "OLLAMA_HOST" and "://" not in url:
        url = f"http://{url}" if ":" in url.rpartition("]")[2] else f"http://{url}:11434"
    try:
        parts = urlsplit(url)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and not re.search("[?#]", url)
    except ValueError:
        usable = False
    if not usable:
        raise FlueError("config_invalid", f"{source} is not a URL such as https://host/v1, without a query; correct it")
    return url + _missing_version(provider, parts.path)


def _missing_version(provider: Provider, path: str) -> str:
    """The vendors' variables leave the API's version out; people often put it in."""
    if path.endswith(("/v1", "/v1beta", "/v1alpha")):
        return ""
    if provider.name == "azure":
        return "/v1" if path.endswith("/openai") else "/openai/v1"
    if provider.name in ("ollama", "vllm", "llamacpp") and not path:
        return "/v1"
    # Google's SDK prefers v1, which lacks aliases such as gemini-pro-latest.
    return {"anthropic": "/v1", "gemini": "/v1beta"}.get(provider.protocol, "")


def _first_set(variables: tuple[str, ...]) -> tuple[str, str]:
    """The first variable that has a value, and that value; else the first of all."""
    pairs = [(variable, os.environ.get(variable, "").strip()) for variable in variables]
    return next((pair for pair in pairs if pair[1]), pairs[0] if pairs else ("", ""))
