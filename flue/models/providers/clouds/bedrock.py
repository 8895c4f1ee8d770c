"""Amazon Bedrock, with an API key or with requests signed by botocore."""

import hashlib
import re
import time
from typing import Any

from msgspec.structs import replace

from flue.errors import FlueError
from flue.models.endpoint import HttpRequest, Key
from flue.models.providers.clouds.login import CloudEndpoint, Login, Token
from flue.models.providers.vendors import Provider, Target, endpoint_of, first_set, url_label
from flue.project.config import Protocol

_REGION_VARIABLES = ("AWS_REGION", "AWS_DEFAULT_REGION")
_NO_REGION = "bedrock needs a region: set AWS_REGION, or region in [providers.bedrock]"
_INFERENCE_PROFILE = r"(global|us|us-gov|eu|apac|au|jp|in|ca)\.|arn:"
_CHECK_SECONDS = 60  # botocore renews temporary credentials, when it is asked, 15 minutes before they expire


def target(provider: Provider, model: str) -> Target:
    """Models are served by bedrock-mantle, and inference profiles such as `us.anthropic...` by bedrock-runtime."""
    is_profile = bool(re.match(_INFERENCE_PROFILE, model))
    protocol = provider.chosen_protocol or _protocol_of(model)
    is_claude = protocol == "anthropic"
    if is_claude:
        path = "/anthropic/v1"
    else:
        path = "/openai/v1" if is_profile or re.match(r"openai\.(?!gpt-oss)|xai\.", model) else "/v1"
    region = url_label(provider.region or first_set(_REGION_VARIABLES)[1], "the AWS region")
    host = "bedrock-runtime.{region}.amazonaws.com" if is_profile else "bedrock-mantle.{region}.api.aws"
    root = re.sub(r"(/anthropic|/openai)?(/v1)?/*$", "", provider.base_url, count=1) or f"https://{host}"
    variable = "ANTHROPIC_BEDROCK_MANTLE_BASE_URL" if is_claude else "AWS_BEDROCK_BASE_URL"
    endpoint = endpoint_of(
        replace(
            provider,
            protocol=protocol,
            base_url=root.replace("{region}", region or "{region}") + path,
            url_variables=() if provider.base_url else (variable,),
        ),
        key_headers=("x-api-key",) if is_claude and is_profile else ("authorization",),
    )
    if endpoint.key.value or not provider.can_log_in:
        if "{region}" in endpoint.base_url:
            raise FlueError("credentials_missing", _NO_REGION)
        return Target(protocol, CloudEndpoint(endpoint.base_url, endpoint.headers, endpoint.key, claude=is_claude))
    login = AwsLogin.shared(region, "bedrock" if is_profile else "bedrock-mantle")
    key = Key(advice=f"Check that this identity may call the model in this region. {login.advice}")
    return Target(protocol, CloudEndpoint(endpoint.base_url, endpoint.headers, key, login=login, claude=is_claude))


def _protocol_of(model: str) -> Protocol:
    if "claude" in model:
        return "anthropic"
    return "openai-responses" if re.search(r"openai\.(?!gpt-oss-safeguard)|xai\.", model) else "openai-chat"


class AwsToken(Token, frozen=True, kw_only=True):
    credentials: Any
    service: str

    def secrets(self) -> tuple[str, ...]:
        return self.credentials.secret_key, self.credentials.token or ""

    def authorize(self, request: HttpRequest) -> dict[str, str]:
        from botocore.auth import SigV4Auth
        from botocore.awsrequest import AWSRequest

        headers = request.headers | {"x-amz-content-sha256": hashlib.sha256(request.body).hexdigest()}
        signed = AWSRequest("POST", request.url, headers, request.body)
        SigV4Auth(self.credentials, self.service, self.url_values["region"]).add_auth(signed)
        return {name.lower(): value for name, value in signed.headers.items()}


class AwsLogin(Login):
    provider = "bedrock"
    library = "botocore"
    variable_prefixes = ("AWS_",)
    advice = "To log in, run `aws sso login` or `aws configure`, or set AWS_BEARER_TOKEN_BEDROCK"

    _session: Any = None

    def fetch(self) -> Token:
        import botocore.session
        from botocore.credentials import RefreshableCredentials

        region, service = self.arguments
        session = self._session or botocore.session.get_session()
        self._session = None
        region = url_label(region or session.get_config_variable("region") or "", "the AWS region")
        if not region:
            raise FlueError("credentials_missing", _NO_REGION)
        if not (credentials := session.get_credentials()):
            raise FlueError("credentials_missing", "no AWS credentials were found")
        frozen = credentials.get_frozen_credentials()
        # Other credentials are read again each time, because a login tool may have rewritten their file.
        if isinstance(credentials, RefreshableCredentials):
            self._session = session
        return AwsToken(
            secret=frozen.secret_key,
            renew_at=time.time() + _CHECK_SECONDS,
            url_values={"region": region},
            credentials=frozen,
            service=service,
        )
