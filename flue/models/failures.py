"""What a provider's error means: whether to wait, shorten the history, repair it or give up."""

import math
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Literal

from flue._util.redaction import MASK
from flue._util.text import one_line, to_json
from flue.errors import ErrorType, FlueError
from flue.messages import Tokens
from flue.models.endpoint import Key

Kind = Literal["transient", "rate_limit", "loading", "overflow", "reasoning", "images", "refused", "fatal"]
"""What the runtime should do about a failure.

transient, rate_limit: wait, and retry a few times.
loading: a local server is still loading its model. Wait for it, within the run's timeout.
overflow: shorten the history.
reasoning, images: the provider rejected replayed reasoning, or an image or a document. Repair the history.
refused: a safety system stopped the request. Neither a retry nor a fallback may get around that.
fatal: give up on this model.
"""

_ERROR_TYPES: dict[Kind, ErrorType] = {"overflow": "context_overflow", "refused": "refused"}

_MESSAGE_WIDTH = 600
_BAD_REQUEST = (0, 400, 404, 413, 415, 422, 500)  # llama.cpp and Ollama answer 500 to some bad requests
_SECONDS_PER_UNIT = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}
_BAD_KEY = r"(invalid|incorrect|missing|no)[ _](x-)?api[ _-]key|api[ _]key[ _](not valid|invalid|expired)"
_OUT_OF_CREDIT = (
    r"insufficient[_ ](quota|balance|credits|funds)|billing_(error|hard_limit)|credit balance|out of credits"
    r"|\"quotaid\":\"[^\"]*perday|spend(ing)?[_ ](limit|cap)|specified api usage limits"
    r"|budget[_ ]?exceeded|exceeded[_ ]?budget|budget (has been|is|was) (exceeded|exhausted|reached|spent|used up)"
    r"|budget (exhausted|limit)|(over|of|exceeds?|exceeded) (the |your |its )?(\w+ly |team |key |project )?budget"
)
# These budgets are not money: they limit one request's tokens, or a proxy's retries.
_OTHER_BUDGET = r"(?<!ly )\b(token|thinking|context|prompt|retry)[_ ]budget|budget_tokens|budget of [\d,]+ tokens"
_SAFETY_CODE = r"policy_?violation|(cyber|bio)_policy|content_?filter|moderation_blocked|data_inspection_failed"
_SAFETY_WORDS = (
    r"contentpolicyviolation|content (management|filtering) policy|violating our usage polic|input was flagged for"
)
_LOADING = r"\bloading\b|being loaded|not (yet loaded|loaded yet|ready)|warming up|starting up|initiali[sz]ing"
_RATE_LIMIT = r"rate[ _-]?limit|too many requests|throttl|(tokens|requests) per (min|hour|day)|resource_exhausted"
_PERMANENT = r"requires --|jinja|chat template"
_REASONING = (
    r"thought[_ ]?signature|invalid `?signature|thinking\.signature|different conversation|redacted_thinking"
    r"|thinking`? blocks?|(?<!reasoning\.)encrypted[_ ]content(?! is not supported)"
    r"|reasoning_(content|details|text)|property 'reasoning' is unsupported"
    r"|\brs_|'reasoning' item|type 'reasoning'|srvtoolu_|mcptoolu_"
)
_MEDIA = (
    r"(?<![-/])\b(input_)?image(s|_url|_parse_error)?\b(?!-)|multi-?modal|content must be a string"
    r"|\bpdfs?\b|file_data|input_file|unsupported content"
)
_OVERFLOW = (
    r"context[_ ](length|window|size|limit)|(prompt|input) (is )?too long|request_too_large|input token count"
    r"|reduce the length of the messages|maximum prompt length"
)
# Unknown wording counts as an overflow if it names both something that was sent and an excess.
_SENT = r"\b(context|prompt|inputs?|messages|conversation|history|sequence|payload|request|text|window)\b"
_EXCESS = (
    r"too (long|large|big|many|much)|exceed|overflow|oversized|(longer|larger|bigger|more) than|(not|n't|longer) fit"
    r"|over the|beyond|is full|shorten"
)
_OTHER_EXCESS = (
    r"max_(completion_|output_)?tokens|output tokens|\btools?\b|call_id|temperature|budget_tokens"
    r"|quota|credit|billing|balance|allowance|\bspend|\bcost|\$\d|hourly|daily|weekly|monthly"
)
_NO_ROOM_FOR_OUTPUT = r"tokens' is too large: (\d{1,12})\. this model's maximum context length is (\d{1,12})"
_STREAMED_STATUS = {
    "invalid_request_error": 400,
    "invalid_prompt": 400,
    "permission_error": 403,
    "not_found_error": 404,
}


class ProviderError(FlueError):
    """A failed model call. Its `kind` decides what the runtime does next."""

    def __init__(self, message: str, kind: Kind = "fatal", retry_after: float | None = None, status: int = 0) -> None:
        details = {"status": status} if status else None
        super().__init__(_ERROR_TYPES.get(kind, "provider_error"), message, details)
        self.kind = kind
        self.retry_after = retry_after
        self.status = status
        self.complaint = ""
        """The server's words in lower case, if they may be about a field of the request."""
        self.tokens = Tokens()
        """What the failed attempt was billed. The runtime sets this and `attempts`."""
        self.attempts = 1


def classify(status: int, headers: Mapping[str, str], body: Any, key: Key | None = None) -> ProviderError:
    """`body` is JSON data or text. `status` is 0 for an error that came in the middle of a stream."""
    error = _innermost(body)
    words = _message_of(error)
    if key and key.value:
        words = re.sub(rf"(?<![\w-]){re.escape(key.value)}(?![\w-])", MASK, words)
    words = one_line(words, _MESSAGE_WIDTH)
    # Groq quotes the model's own output, whose words say nothing about the failure.
    error_json = to_json({name: value for name, value in error.items() if name != "failed_generation"}).decode().lower()
    code = status or _streamed_status(error)
    kind: Kind = "fatal"
    advice = ""
    if _is_safety_stop(error, words):
        kind = "refused"
    elif not (advice := _advice(code, error_json, key)):
        kind = _kind(code, error_json, words.lower() if status else "")
    may_be_about_a_field = not advice and code in _BAD_REQUEST and kind in ("fatal", "transient", "images")
    if status == 404 and kind == "fatal" and not advice:
        advice = "Check the model's id and the provider's base URL"
    match headers.get("x-should-retry"), kind:
        case "true", "fatal":
            kind = "transient"
        case "false", "transient" | "rate_limit":
            kind = "fatal"
    message = f"HTTP {status}: {words}" if status else words
    message = f"{message.rstrip('.')}. {advice}" if advice else message
    failure = ProviderError(message, kind, _retry_after(headers, error_json), status)
    if may_be_about_a_field:
        failure.complaint = f"{words} {error.get('param') or ''} {error.get('code') or ''}".lower()
    return failure


def _is_safety_stop(error: dict[str, Any], words: str) -> bool:
    codes = f"{error.get('code')} {error.get('type')}"
    return bool(re.search(_SAFETY_CODE, codes.lower()) or re.search(_SAFETY_WORDS, words.lower()))


def _advice(status: int, error_json: str, key: Key | None) -> str:
    """The next step after a failure that only the user can cure. Empty for any other failure."""
    is_bad_key = status == 401 or (status in (400, 403) and re.search(_BAD_KEY, error_json))
    is_refused_login = status == 403 and key and key.advice
    if is_bad_key or is_refused_login:
        return _key_advice(key)
    if status == 402 or (re.search(_OUT_OF_CREDIT, error_json) and not re.search(_OTHER_BUDGET, error_json)):
        return "The account's quota, budget or credit is spent; top it up, or use another model"
    if (sizes := re.search(r"limit (\d{1,12}), requested (\d{1,12})", error_json)) and int(sizes[2]) > int(sizes[1]):
        return "No wait can make the request fit the rate limit; set a context_window below that limit"
    if (sizes := re.search(_NO_ROOM_FOR_OUTPUT, error_json)) and int(sizes[1]) >= int(sizes[2]):
        return "No history is short enough for that; lower max_tokens in use_model()"
    if 300 <= status < 400:
        return "The server redirects; correct the provider's base URL"
    return ""


def _kind(status: int, error_json: str, words: str) -> Kind:
    if status == 429 or (status < 500 and re.search(_RATE_LIMIT, error_json)):
        return "rate_limit"
    if status == 503 and re.search(_LOADING, words) and not words.startswith("<"):  # a web page may hold any word
        return "loading"
    if status in _BAD_REQUEST:
        if re.search(_REASONING, error_json):
            return "reasoning"
        if re.search(_OVERFLOW, error_json):
            return "overflow"
        if re.search(_MEDIA, error_json):
            return "images"
    if status == 413 or (status in (400, 422) and _sounds_too_long(words)):
        return "overflow"
    if "tool_use_failed" in error_json:  # the model wrote a bad call, and may not the next time
        return "transient"
    is_server_trouble = status >= 500 and status != 501 and not re.search(_PERMANENT, error_json)
    return "transient" if status in (0, 408, 409) or is_server_trouble else "fatal"


def _sounds_too_long(words: str) -> bool:
    if re.search(_OTHER_EXCESS, words):
        return False
    if "token" in words:
        return bool(re.search(rf"{_EXCESS}|\b(limit|max|maximum|at most|(less|fewer) than)\b", words))
    return bool(re.search(_SENT, words) and re.search(_EXCESS, words))


def _innermost(body: Any) -> dict[str, Any]:
    body = body[0] if isinstance(body, list) and body else body
    if not isinstance(body, dict):
        return {"message": body}
    inner: dict[str, Any] = body["error"] if isinstance(body.get("error"), dict) else body
    return inner


def _message_of(error: dict[str, Any]) -> str:
    said = next((error[name] for name in ("message", "error", "detail") if error.get(name)), None)
    said = said or (error if any(error.values()) else "the provider gave no reason")
    words = said if isinstance(said, str) else to_json(said).decode()
    match error:
        case {"metadata": {"raw": detail}} | {"misalignment": {"detailed_explanation": detail}} if detail:
            return f"{words}: {detail}"  # the vendor's words behind OpenRouter, or OpenAI's reason for a safety stop
    return words


def _streamed_status(error: dict[str, Any]) -> int:
    for name in ("status_code", "code", "type"):
        if isinstance(value := error.get(name), int) and 400 <= value < 600:
            return value
        if isinstance(value, str) and value in _STREAMED_STATUS:
            return _STREAMED_STATUS[value]
    return 401 if error.get("type") == "authentication_error" else 0


def _key_advice(key: Key | None) -> str:
    if key is None:
        return "Check the provider's key"
    if key.advice:
        return key.advice
    if not key.variable:
        return "No key was sent; name its variable as api_key_env in the provider's settings"
    return f"Check the key in {key.variable}" if key.value else f"No key was sent; set {key.variable}"


def _retry_after(headers: Mapping[str, str], error_json: str) -> float | None:
    if seconds := _seconds(headers.get("retry-after-ms", "")):  # Azure sends 0 here beside a real wait below
        return seconds / 1000
    if not (stated := headers.get("retry-after")):
        return _wait_in_body(error_json)
    if (seconds := _seconds(stated)) is not None:
        return seconds
    from email.utils import parsedate_to_datetime

    with suppress(ValueError, OverflowError):
        return max(parsedate_to_datetime(stated).timestamp() - time.time(), 0.0)
    return None


def _wait_in_body(error_json: str) -> float | None:
    """Gemini has a field for the wait. Others write it in the message: "Please try again in 1m4.5s"."""
    amount = r"(\d{1,9}(?:\.\d{1,12})?) ?(ms|milli|s|m|h)[a-z]*"
    found = re.search(rf'"retrydelay":"({amount})', error_json)
    found = found or re.search(rf"(?:try again|retry) (?:in|after) ((?:{amount} ?){{1,3}})", error_json)
    if not found:
        return None
    parts = re.findall(amount, found[1])
    return sum(float(number) * _SECONDS_PER_UNIT[unit.replace("milli", "ms")] for number, unit in parts)


def _seconds(text: str) -> float | None:
    with suppress(ValueError):
        return seconds if 0 <= (seconds := float(text)) < math.inf else None
    return None
