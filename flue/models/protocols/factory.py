"""Makes the model for a protocol, with the profile and the settings that the config gives it."""

from flue.errors import FlueError
from flue.interfaces.model import Model
from flue.models.endpoint import Endpoint
from flue.models.profiles import SERVERS, profile_of
from flue.models.protocols.wire import WireModel
from flue.project.config import CONFIG_FILE, Config, ModelConfig, Protocol, ProviderConfig


def wire_model(protocol: Protocol, name: str, endpoint: Endpoint, config: Config) -> Model:
    """The model `provider/id` at `endpoint`, with what the config says about its requests."""
    provider, _, id = name.partition("/")
    provider_settings = config.providers.get(provider, ProviderConfig())
    model_settings = config.models.get(name, ModelConfig())
    if provider_settings.profile not in (None, *SERVERS):
        problem = f"profile of [providers.{provider}] must be one of {', '.join(SERVERS)}"
        raise FlueError("config_invalid", f"{problem}; correct it in {CONFIG_FILE}")
    server = provider_settings.profile or provider
    profile = profile_of(protocol, server, model_settings.base_model or id)
    extras = (provider_settings.extra, model_settings.extra)
    return _class_of(protocol)(name, endpoint, profile, extras, model_settings.headers)


def _class_of(protocol: Protocol) -> type[WireModel]:
    """A run imports only the protocol that it speaks."""
    if protocol == "openai-chat":
        from flue.models.protocols.chat import ChatModel

        return ChatModel
    if protocol == "openai-responses":
        from flue.models.protocols.responses import ResponsesModel

        return ResponsesModel
    if protocol == "anthropic":
        from flue.models.protocols.anthropic import AnthropicModel

        return AnthropicModel
    from flue.models.protocols.gemini import GeminiModel

    return GeminiModel
