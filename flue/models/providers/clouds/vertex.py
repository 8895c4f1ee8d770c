"""Google Cloud's Vertex AI, with Application Default Credentials from google-auth."""

import math
import re
from collections.abc import Mapping
from datetime import UTC
from typing import Any
from urllib.parse import quote

from msgspec.structs import replace

from flue.errors import FlueError
from flue.models.endpoint import HttpRequest, Key
from flue.models.providers.clouds.login import RENEW_EARLY_SECONDS, CloudEndpoint, Login, Token, claude_version
from flue.models.providers.vendors import Provider, Target, endpoint_of, first_set, url_label
from flue.project.config import Protocol

_SCOPE = "https://www.googleapis.com/auth/cloud-platform"
_NO_PROJECT = "vertex needs a project: set GOOGLE_CLOUD_PROJECT, or project in [providers.vertex]"
_PROJECT_VARIABLES = ("GOOGLE_CLOUD_PROJECT", "ANTHROPIC_VERTEX_PROJECT_ID")
_REGION_VARIABLES = ("GOOGLE_CLOUD_LOCATION", "CLOUD_ML_REGION")
_COLLECTIONS = {
    "gemini": "publishers/google",
    "anthropic": "publishers/anthropic",
    "openai-chat": "endpoints/openapi",
    "openai-responses": "publishers/openai/v1",
}
_REGIONAL_PREMIUM = 1.1
_CLAUDE_WITHOUT_PREMIUM = r"claude-3|claude-(opus|sonnet)-4(-1)?(@|$)"


def target(provider: Provider, model: str) -> Target:
    protocol = provider.chosen_protocol or _protocol_of(model)
    is_claude = protocol == "anthropic"
    order = -1 if is_claude else 1  # each vendor's own variable wins for its models
    project = provider.project or first_set(_PROJECT_VARIABLES[::order])[1]
    region = url_label(provider.region or first_set(_REGION_VARIABLES[::order])[1] or "global", "the Vertex location")
    variable = "ANTHROPIC_VERTEX_BASE_URL" if is_claude else "GOOGLE_VERTEX_BASE_URL"
    host = endpoint_of(
        replace(
            provider,
            protocol="openai-chat",  # so that the URL and the headers get nothing from Gemini's or Claude's own API
            base_url=provider.base_url or f"https://{_host(region)}",
            url_variables=() if provider.base_url else (variable,),
        )
    )
    root = re.sub(r"/v1(beta1)?$", "", host.base_url)
    version = "v1beta1" if protocol == "gemini" else "v1"
    project_segment = quote(project, safe=":") or "{project}"
    base_url = f"{root}/{version}/projects/{project_segment}/locations/{region}/{_COLLECTIONS[protocol]}"
    endpoint = (_ClaudeEndpoint if is_claude else CloudEndpoint)(base_url, host.headers, host.key)
    if provider.can_log_in:
        endpoint.login = GoogleLogin.shared(project, protocol)
        advice = "Check that this identity has the role Vertex AI User, and that the model is enabled in the project"
        endpoint.key = Key(advice=f"{advice}. {GoogleLogin.advice}")
    elif not project:
        raise FlueError("credentials_missing", _NO_PROJECT)
    has_premium = is_claude and region != "global" and not re.match(_CLAUDE_WITHOUT_PREMIUM, model)
    return Target(protocol, endpoint, price_factor=_REGIONAL_PREMIUM if has_premium else 1)


def _protocol_of(model: str) -> Protocol:
    if "claude" in model:
        return "anthropic"
    # Open models are named PUBLISHER/MODEL.
    return "openai-chat" if "/" in model.removeprefix("models/") else "gemini"


def _host(region: str) -> str:
    if region in ("us", "eu"):
        return f"aiplatform.{region}.rep.googleapis.com"
    return "aiplatform.googleapis.com" if region == "global" else f"{region}-aiplatform.googleapis.com"


class _ClaudeEndpoint(CloudEndpoint):
    """The model moves from the body to the URL, and the API's version from a header to the body."""

    async def build_request(
        self, path: str, body: dict[str, Any], headers: Mapping[str, str] | None = None
    ) -> HttpRequest:
        body = {"anthropic_version": claude_version(body, "vertex-2023-10-16")} | body
        model = quote(body.pop("model"), safe="@")
        return await super().build_request(f"/models/{model}:streamRawPredict", body, headers)


class GoogleLogin(Login):
    provider = "vertex"
    library = "google.auth"
    variable_prefixes = ("GOOGLE_", "CLOUDSDK_", "GCE_")
    advice = "To log in, run `gcloud auth application-default login`, or set GOOGLE_APPLICATION_CREDENTIALS"

    def fetch(self) -> Token:
        import google.auth
        from google.auth.transport.requests import Request

        project, protocol = self.arguments
        credentials, default_project = google.auth.default(scopes=[_SCOPE])
        if not (project or default_project):
            raise FlueError("credentials_missing", _NO_PROJECT)
        credentials.refresh(Request())  # type: ignore[no-untyped-call]
        expires_at = credentials.expiry.replace(tzinfo=UTC).timestamp() if credentials.expiry else math.inf
        quota_project = credentials.quota_project_id if protocol == "gemini" else None  # as the vendors' clients do
        return Token(
            secret=str(credentials.token),
            renew_at=expires_at - RENEW_EARLY_SECONDS,
            url_values={"project": quote(default_project or "", safe=":")},
            headers={"x-goog-user-project": quota_project} if quota_project else {},
        )
