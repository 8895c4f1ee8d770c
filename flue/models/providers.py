"""From `provider/model` to a model that is ready to ask."""

import os

from flue import masking
from flue.errors import FlueError
from flue.models.model import Model
from flue.project.config import Config


def resolve_model(name: str, config: Config) -> Model:
    provider, _, id = name.partition("/")
    if name == "flue/echo":
        from flue.models.echo import Echo

        return Echo()
    if provider != "openai-compatible" or not id:
        raise FlueError("model_not_found", f"{name!r} names no known provider; write it as provider/model")
    from flue.models.chat import ChatModel
    from flue.models.wire import Endpoint

    if not (base_url := os.environ.get("OPENAI_COMPATIBLE_BASE_URL", "").strip()):
        raise FlueError("credentials_missing", f"{name} needs OPENAI_COMPATIBLE_BASE_URL; set it in the shell or .env")
    return ChatModel(name, Endpoint(base_url.rstrip("/"), _key("OPENAI_COMPATIBLE_API_KEY")))


def _key(variable: str) -> str:
    key = os.environ.get(variable, "").strip()
    if not (key.isascii() and key.isprintable()):
        raise FlueError("credentials_missing", f"{variable} holds a character that no key has; paste the key again")
    masking.register(key)
    return key
