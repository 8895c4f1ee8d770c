"""Azure OpenAI and Microsoft Foundry, with a key or with an Entra ID login from azure-identity."""

import re
from typing import Any

from msgspec.structs import replace

from flue.interfaces.draft import Draft
from flue.interfaces.model import Model, Request, WrapperModel
from flue.models.endpoint import Key
from flue.models.failures import ProviderError
from flue.models.providers.clouds.login import RENEW_EARLY_SECONDS, CloudEndpoint, Login, Token
from flue.models.providers.vendors import Provider, Target, base_url_of, endpoint_of, first_set, url_label
from flue.project.config import Protocol

_OPENAI_SCOPE = "https://cognitiveservices.azure.com/.default"
_CLAUDE_SCOPE = "https://ai.azure.com/.default"
_RESPONSES_MODELS = r"gpt-[5-9]|^o[1-9]|codex"
_CHAT_MODELS = r"gpt-([34]|oss)|deepseek|grok|kimi|llama|stral|phi-|qwen|cohere|model-router"

_chat_deployments: set[tuple[str, str]] = set()


def target(provider: Provider, model: str) -> Target:
    protocol = provider.chosen_protocol or _protocol_of(provider, model.lower())
    is_claude = protocol == "anthropic"
    provider = replace(provider, protocol=protocol or "openai-responses")
    if is_claude:
        provider = _for_claude(provider)
    key_headers: tuple[str, ...] = ("api-key", "x-api-key") if is_claude else ("api-key",)
    if first_set(provider.key_variables)[0] == "AZURE_OPENAI_AD_TOKEN":
        key_headers = ("authorization",)
    plain = endpoint_of(provider, key_headers)
    endpoint = CloudEndpoint(plain.base_url, plain.headers, plain.key, claude=is_claude)
    if provider.can_log_in and not plain.key.value:
        endpoint.login = EntraLogin.shared(_CLAUDE_SCOPE if is_claude else _OPENAI_SCOPE)
        advice = "Check that this identity has the role Cognitive Services User on the resource"
        endpoint.key = Key(advice=f"{advice}. {EntraLogin.advice}")
    return Target(provider.protocol, endpoint, is_guess=protocol is None)


def _protocol_of(provider: Provider, model: str) -> Protocol | None:
    """None if the deployment's name does not tell."""
    url = first_set(provider.url_variables)[1] or provider.base_url
    if "claude" in model or re.search(r"/anthropic(/v1)?/*$", url):
        return "anthropic"
    if re.search(_RESPONSES_MODELS, model):
        return "openai-responses"  # the newer of these refuse tools with reasoning over Chat Completions
    return "openai-chat" if re.search(_CHAT_MODELS, model) else None


def _for_claude(provider: Provider) -> Provider:
    """Anthropic's own variables win. Without them, Claude is under /anthropic of the same resource."""
    if provider.can_log_in:
        provider = replace(provider, key_variables=("ANTHROPIC_FOUNDRY_API_KEY", *provider.key_variables))
    if not provider.base_url:
        variable, url = first_set(("ANTHROPIC_FOUNDRY_BASE_URL", "ANTHROPIC_FOUNDRY_RESOURCE"))
        if url and variable == "ANTHROPIC_FOUNDRY_BASE_URL":
            return replace(provider, url_variables=(variable,))
        if url:
            resource = url_label(url, variable)
            return replace(provider, base_url=f"https://{resource}.services.ai.azure.com/anthropic", url_variables=())
    root = re.sub(r"(/openai|/anthropic)?/v1$", "", base_url_of(provider))
    root = re.sub(r"\.(openai|cognitiveservices)\.azure\.com$", ".services.ai.azure.com", root)
    return replace(provider, base_url=f"{root}/anthropic", url_variables=())


class UnknownDeployment(WrapperModel):
    """A deployment whose name does not tell its model. New models need Responses, and some others lack it."""

    def __init__(self, responses: Model, chat: Model, base_url: str) -> None:
        super().__init__(responses)
        self._chat = chat
        self._deployment = (base_url, self.name)
        self._has_answered = False

    async def answer(self, request: Request, draft: Draft) -> None:
        if self._deployment in _chat_deployments:
            return await self._chat.answer(request, draft)
        try:
            await self.wrapped.answer(request, draft)
            self._has_answered = True
        except ProviderError as refusal:
            if self._has_answered or refusal.status not in (400, 404) or refusal.kind in ("overflow", "refused"):
                raise
            await self._try_chat(request, draft, refusal)

    async def _try_chat(self, request: Request, draft: Draft, refusal: ProviderError) -> None:
        try:
            await self._chat.answer(request, draft)
        except ProviderError as error:
            if error.kind != "fatal" or error.message == refusal.message:
                raise
            both = f"{refusal.message.rstrip('.')}. Chat Completions failed too: {error.message}"
            raise ProviderError(both, refusal.kind, status=refusal.status) from None
        _chat_deployments.add(self._deployment)


class EntraLogin(Login):
    provider = "azure"
    library = "azure.identity"
    variable_prefixes = ("AZURE_", "IDENTITY_", "MSI_")
    advice = "To log in, run `az login`, or set AZURE_OPENAI_API_KEY"

    _credential: Any = None

    def fetch(self) -> Token:
        from azure.identity import DefaultAzureCredential

        [scope] = self.arguments
        self._credential = self._credential or DefaultAzureCredential()
        access = self._credential.get_token(scope)
        return Token(secret=access.token, renew_at=access.expires_on - RENEW_EARLY_SECONDS)
