"""The built-in and configured providers, and how each is reached."""

import os
import re
from urllib.parse import urlsplit

from msgspec import Struct
from msgspec.structs import replace

from flue._util import redaction
from flue.errors import FlueError
from flue.models.endpoint import Endpoint, Key, clean_headers, register_secrets
from flue.project.config import CONFIG_FILE, Config, Protocol


class Provider(Struct, frozen=True):
    name: str
    protocol: Protocol
    base_url: str = ""
    url_variables: tuple[str, ...] = ()
    key_variables: tuple[str, ...] = ()
    """The first variable that is set wins."""
    needs_key: bool = True
    headers: dict[str, str] = {}
    chosen_protocol: Protocol | None = None
    """The config's choice. Without one, a cloud chooses by the model."""
    can_log_in: bool = False
    """Whether the cloud's own login is used when there is no key."""
    other_variables: tuple[str, ...] = ()
    """More variables that show that the user has set the provider up."""
    region: str = ""
    project: str = ""


class Target(Struct, frozen=True):
    """How one model of a provider is reached."""

    protocol: Protocol
    endpoint: Endpoint
    price_factor: float = 1
    """What this endpoint charges, relative to the catalog."""
    is_guess: bool = False
    """Whether the protocol is only the likeliest one."""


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
    Provider(
        "azure",
        "openai-chat",
        url_variables=("AZURE_OPENAI_ENDPOINT",),
        key_variables=("AZURE_OPENAI_API_KEY", "AZURE_OPENAI_AD_TOKEN"),
        needs_key=False,
        can_log_in=True,
        other_variables=("ANTHROPIC_FOUNDRY_BASE_URL", "ANTHROPIC_FOUNDRY_RESOURCE"),
    ),
    Provider(
        "bedrock",
        "anthropic",
        key_variables=("AWS_BEARER_TOKEN_BEDROCK",),
        needs_key=False,
        can_log_in=True,
        other_variables=("ANTHROPIC_BEDROCK_MANTLE_BASE_URL", "AWS_BEDROCK_BASE_URL"),
    ),
    Provider(
        "vertex",
        "gemini",
        needs_key=False,
        can_log_in=True,
        other_variables=("GOOGLE_CLOUD_LOCATION", "ANTHROPIC_VERTEX_PROJECT_ID"),
    ),
    _compatible("openrouter", "https://openrouter.ai/api/v1"),
    _compatible("groq", "https://api.groq.com/openai/v1"),
    _compatible("deepseek", "https://api.deepseek.com"),
    _compatible("mistral", "https://api.mistral.ai/v1"),
    replace(_compatible("xai", "https://api.x.ai/v1"), protocol="openai-responses"),
    _compatible("together", "https://api.together.ai/v1"),
    replace(
        _compatible("ollama", "http://localhost:11434/v1", False), url_variables=("OLLAMA_BASE_URL", "OLLAMA_HOST")
    ),
    _compatible("vllm", "http://localhost:8000/v1", False),
    _compatible("llamacpp", "http://localhost:8080/v1", False),
    _compatible("openai-compatible", "", False),
)
BUILT_IN = {provider.name: provider for provider in _BUILT_IN}
CLOUDS = ("azure", "bedrock", "vertex")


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
        key_variables = (variable,) if variable else ()
        provider = replace(provider, key_variables=key_variables, needs_key=bool(variable), can_log_in=False)
    return replace(
        provider,
        protocol=settings.protocol or provider.protocol,
        chosen_protocol=settings.protocol,
        headers=settings.headers,
        region=settings.region.strip(),
        project=settings.project.strip(),
    )


def is_configured(provider: Provider, config: Config) -> bool:
    """Whether the user has set this provider up. Neither a local server nor a cloud login is looked for unasked."""
    has_key = bool(first_set(provider.key_variables)[1])
    if provider.needs_key:
        return has_key
    has_variable = bool(first_set(provider.url_variables + provider.other_variables)[1])
    return provider.name in config.providers or has_variable or (has_key and provider.can_log_in)


def endpoint_of(provider: Provider, key_headers: tuple[str, ...] = ()) -> Endpoint:
    """`key_headers` name the headers that carry the key, if they are not the protocol's usual one."""
    key = _key(provider)
    headers = {"anthropic-version": "2023-06-01"} if provider.protocol == "anthropic" else {}
    if key.value:
        for name in key_headers or (_key_header(provider, key),):
            headers[name] = f"Bearer {key.value}" if name == "authorization" else key.value
    headers |= clean_headers(provider.headers, f"[providers.{provider.name}]")
    register_secrets(key, headers)
    return Endpoint(base_url_of(provider), headers, key)


def url_label(value: str, what: str) -> str:
    """Check a region or a resource's name. It becomes part of a host name, to which credentials are sent."""
    if not re.fullmatch(r"[A-Za-z0-9-]*", value):
        raise FlueError("config_invalid", f"{what} may hold only letters, digits and hyphens, but is {value!r}")
    return value


def _key_header(provider: Provider, key: Key) -> str:
    if provider.protocol == "gemini":
        return "x-goog-api-key"
    if provider.protocol == "anthropic" and key.variable != "ANTHROPIC_AUTH_TOKEN":
        return "x-api-key"
    return "authorization"


def _key(provider: Provider) -> Key:
    variable, value = first_set(provider.key_variables)
    if provider.needs_key and not value:
        names = " or ".join(provider.key_variables)
        raise FlueError("credentials_missing", f"{provider.name} needs a key: set {names} in the shell or in .env")
    redaction.register(value)
    if not (value.isascii() and value.isprintable()) or " " in value:
        raise FlueError("credentials_missing", f"{variable} holds a character that no key has; paste the key again")
    return Key(variable, value)


def base_url_of(provider: Provider) -> str:
    variable, url = first_set(provider.url_variables)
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
    """The API version to append to a base URL. The vendors' variables leave it out, but people often include it."""
    if path.endswith(("/v1", "/v1beta", "/v1alpha")):
        return ""
    if provider.name == "azure" and provider.protocol != "anthropic":
        return "/v1" if path.endswith("/openai") else "/openai/v1"
    if provider.name in ("ollama", "vllm", "llamacpp") and not path:
        return "/v1"
    # Google's SDK prefers v1, which lacks aliases such as gemini-pro-latest.
    return {"anthropic": "/v1", "gemini": "/v1beta"}.get(provider.protocol, "")


def first_set(variables: tuple[str, ...]) -> tuple[str, str]:
    """The first variable that has a value, and that value. If none has, the first variable and an empty string."""
    for variable in variables:
        if value := os.environ.get(variable, "").strip():
            return variable, value
    return (variables[0] if variables else ""), ""
