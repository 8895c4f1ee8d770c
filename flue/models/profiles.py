"""What each model and server accepts, in one table.

The facts come from the vendors' documentation and SDKs. Where a server disagrees, `protocols.adaptations` corrects the
profile during the run.
"""

import functools
import re
from typing import Any, Literal

from msgspec import Struct

from flue.interfaces.model import Request, Thinking

Version = tuple[int, int]
When = Literal["always", "without_thinking", "never"]

PORTABLE_CALL_ID = r"[A-Za-z0-9_-]{1,64}"

USUAL_WINDOWS = {2**power for power in range(11, 19)}
"""The sizes, in tokens, that a local server's window usually has."""
_EFFORT_ORDER = ("none", "minimal", "low", "medium", "default", "high", "xhigh", "max")
_NEWEST: Version = (99, 0)


class Profile(Struct, frozen=True):
    """How to write a request for one model on one server. Each protocol reads the fields that apply to it."""

    efforts: tuple[str, ...] = ("none", "low", "medium", "high")
    """The levels of thinking that the model has, from the lowest up. Empty if it takes no such setting."""
    thinks_by_default: bool = False
    thinking_budget: bool = False
    """Whether thinking is asked for as a number of tokens, and not as an effort."""
    thinking_field: Literal["reasoning_effort", "openrouter", "deepseek", "together", "template"] = "reasoning_effort"
    """Whose form of the thinking setting a Chat Completions server takes."""
    reasoning_summaries: bool = True
    encrypted_reasoning: bool = True
    binds_reasoning: bool = False
    """Whether reasoning is valid only under the instructions, tools and history that it was made under."""
    reasoning_on_every_turn: bool = False

    temperature: When = "always"
    max_tokens_field: str = "max_tokens"
    default_max_tokens: int = 16384
    """For Anthropic Messages, where the limit is required."""

    forced_calls: When = "always"
    """When `tool_choice` may force a call."""
    max_tools: int | None = None
    plain_schemas: bool = False
    """Whether regular expressions and formats must be left out of tool schemas."""
    call_id: str = r".{1,40}"
    """The pattern that a call's id must match on Chat Completions."""
    signed_calls: bool = False
    """Gemini 3 and later: calls have ids and signatures, and their results may hold images."""
    reports_provider_calls: bool = False
    """Whether Gemini must be asked to report the calls of its own tools."""

    documents: Literal["file", "document_url"] | None = "file"
    """The type of the part that carries a PDF on Chat Completions. None if the model reads no PDFs on any protocol."""
    empty_content: str | None = None
    """The `content` of a turn that holds only calls."""
    alternates: bool = False
    """Whether a user's message must follow one of the assistant's."""
    instructions_as_message: bool = False
    """Whether Responses gets the instructions as a leading `developer` message."""

    cache_key: bool = False
    cache_marks: Literal["automatic", "explicit"] | None = None
    """How the end of the cached prefix is marked: by one field of the request, on the last part, or not at all."""
    cache_breakpoints: bool = False
    """Whether OpenAI caches the instructions apart from the history only if their end is marked."""

    asks_for_usage: bool = True
    reports_cost: bool = False
    cuts_prompts: bool = False
    """Whether the server is Ollama, which cuts a long prompt without an error."""

    def effort(self, level: Thinking | None) -> str | None:
        """The model's effort that is nearest to `level`, or None if nothing should be sent."""
        if level is None or not self.efforts:
            return None
        if level == "off":
            return self.efforts[0]
        wanted = _EFFORT_ORDER.index(level)
        highest_first = [effort for effort in reversed(self.efforts) if effort != "none"]
        return min(highest_first, key=lambda effort: abs(_EFFORT_ORDER.index(effort) - wanted))

    def thinks(self, request: Request) -> bool:
        effort = self.effort(request.thinking)
        return self.thinks_by_default if effort is None else effort != "none"


def allows(when: When, thinks: bool) -> bool:
    return when == "always" or (when == "without_thinking" and not thinks)


class _Row:
    """Facts that hold wherever all the given conditions do.

    `server` lists names. `model` lists pieces of ids, of which one must be found; `*` in a piece stands for any text.
    """

    def __init__(
        self, *, protocol: str = "", server: str = "", model: str = "", since: Version = (0, 0), **facts: Any
    ) -> None:
        self.protocol = protocol
        self.servers = server.split()
        self.models = [piece.split("*") for piece in model.split()]
        self.since = since
        self.facts = facts

    def holds(self, protocol: str, server: str, id: str) -> bool:
        if self.protocol not in ("", protocol) or (self.servers and server not in self.servers):
            return False
        if not self.models:
            return True
        return any(all(word in id for word in words) for words in self.models) and _version(id) >= self.since


_LOW_TO_HIGH = ("low", "medium", "high")
_LOW_TO_MAX = ("low", "medium", "high", "max")

# A later row overrides an earlier one.
_TABLE = (
    # What is assumed of a model that no other row knows.
    _Row(protocol="openai-responses", temperature="without_thinking", cache_key=True),
    _Row(protocol="anthropic", temperature="without_thinking", forced_calls="without_thinking"),
    _Row(protocol="anthropic", efforts=("none", *_LOW_TO_MAX), thinking_budget=True, binds_reasoning=True),
    _Row(protocol="anthropic", cache_marks="automatic"),
    _Row(protocol="gemini", efforts=_LOW_TO_HIGH, signed_calls=True),
    # Claude
    _Row(model="claude", efforts=("none", *_LOW_TO_MAX), binds_reasoning=False, call_id=PORTABLE_CALL_ID),
    _Row(model="claude", temperature="without_thinking", forced_calls="without_thinking", default_max_tokens=4096),
    _Row(model="claude", since=(3, 5), default_max_tokens=8192),
    _Row(model="claude", since=(3, 7), default_max_tokens=32000),
    _Row(model="claude", since=(4, 5), default_max_tokens=64000),
    _Row(model="claude", since=(4, 6), default_max_tokens=128000, thinking_budget=False),
    _Row(model="claude", since=(4, 7), temperature="never"),
    _Row(model="claude", since=(5, 1), binds_reasoning=True, forced_calls="never"),
    _Row(model="claude", since=(5, 5), efforts=_LOW_TO_MAX),
    _Row(model="claude-fable claude-mythos", efforts=_LOW_TO_MAX),
    # GPT and the o-series
    _Row(model="gpt-", efforts=()),
    _Row(model="gpt-", since=(5, 0), efforts=("minimal", *_LOW_TO_HIGH)),
    _Row(model="gpt-", since=(5, 0), thinks_by_default=True, temperature="without_thinking"),
    _Row(model="gpt-", since=(5, 1), efforts=("none", *_LOW_TO_HIGH)),
    _Row(model="gpt-", since=(5, 2), efforts=("none", *_LOW_TO_HIGH, "xhigh")),
    _Row(model="gpt-", since=(5, 6), efforts=("none", *_LOW_TO_HIGH, "xhigh", "max")),
    _Row(model="gpt-", since=(5, 6), server="openai azure", instructions_as_message=True, cache_breakpoints=True),
    _Row(model="gpt-", since=(6, 2), instructions_as_message=True),
    _Row(model="/o1 /o3 /o4 codex", efforts=_LOW_TO_HIGH, thinks_by_default=True, temperature="without_thinking"),
    _Row(model="gpt-*codex", since=(5, 2), efforts=(*_LOW_TO_HIGH, "xhigh")),
    _Row(model="gpt-*astra gpt-6.1-sol gpt-6.2-sol", efforts=(*_LOW_TO_HIGH, "xhigh", "max")),
    _Row(model="gpt-*-pro", since=(5, 0), efforts=("high",)),
    _Row(model="gpt-*-pro", since=(5, 1), efforts=("medium", "high", "xhigh")),
    _Row(model="gpt-*-chat", efforts=(), thinks_by_default=False),
    _Row(model="gpt-*-chat", since=(5, 1), efforts=("medium",), thinks_by_default=True),
    _Row(model="gptoss", efforts=_LOW_TO_HIGH),
    # Gemini and Gemma. Gemini's signatures name their calls, so the ids must stay as they are.
    _Row(model="gemini", efforts=(), signed_calls=False, call_id=r".+"),
    _Row(model="gemini", since=(2, 5), efforts=("none", *_LOW_TO_MAX), thinking_budget=True),
    _Row(model="gemini*-pro", since=(2, 5), efforts=("minimal", *_LOW_TO_MAX), protocol="gemini"),
    _Row(model="gemini*-pro", since=(2, 5), efforts=_LOW_TO_HIGH, protocol="openai-chat"),
    _Row(model="gemini", since=(3, 0), efforts=_LOW_TO_HIGH, thinking_budget=False, signed_calls=True),
    _Row(model="gemini", since=(3, 0), reports_provider_calls=True),
    _Row(model="gemma", alternates=True),
    _Row(model="gemma", protocol="gemini", efforts=()),
    _Row(model="gemma", protocol="gemini", since=(4, 0), efforts=("minimal", "high")),
    # Other families
    _Row(model="grok", temperature="always"),
    _Row(model="grok-4.5 grok-4.6 grok-4.7 grok-build", efforts=_LOW_TO_HIGH),
    _Row(model="grok-3-mini", efforts=("none", "low", "high")),
    _Row(model="stral xtral", call_id=r"[A-Za-z0-9]{9}", alternates=True),
    # Servers
    _Row(server="openai azure bedrock", max_tokens_field="max_completion_tokens", cache_key=True),
    _Row(server="vertex", reports_provider_calls=False),
    _Row(server="openrouter", thinking_field="openrouter", reports_cost=True),
    _Row(server="openrouter", model="claude", protocol="openai-chat", cache_marks="explicit"),
    _Row(server="groq", max_tokens_field="max_completion_tokens", max_tools=128, documents=None),
    _Row(server="groq", model="qwen3.6 qwen3-", efforts=("none", "default")),
    _Row(server="deepseek", thinking_field="deepseek", thinks_by_default=True, forced_calls="without_thinking"),
    _Row(server="deepseek", reasoning_on_every_turn=True, documents=None),
    _Row(server="mistral", call_id=r"[A-Za-z0-9]{9}", alternates=True, documents="document_url"),
    _Row(server="mistral", efforts=("none", "high"), asks_for_usage=False, cache_key=True),
    _Row(server="mistral", model="mistral-large-latest mistral-large-4", efforts=_LOW_TO_HIGH),
    _Row(server="together", thinking_field="together"),
    _Row(server="vllm llamacpp", thinking_field="template", documents=None),
    _Row(server="ollama", cuts_prompts=True, documents=None),
)

SERVERS = sorted({server for row in _TABLE for server in row.servers})
"""The values of a provider's `profile` setting."""


@functools.lru_cache(256)  # every line of a batch asks
def profile_of(protocol: str, server: str, id: str) -> Profile:
    """`server` is a provider's name, or its `profile` setting."""
    # The slash lets a row match the start of an id, with or without a vendor's prefix such as `openai/`.
    id = "/" + id.lower().replace("openai.", "")
    id = id.replace("gpt-oss", "gptoss")  # it is no GPT: others serve it, by their own rules
    facts: dict[str, Any] = {}
    for row in _TABLE:
        if row.holds(protocol, server, id):
            facts |= row.facts
    return Profile(**facts)


def _version(id: str) -> Version:
    """(4, 6) for `claude-opus-4-6`. An alias without a number, such as `gemini-flash-latest`, counts as the newest."""
    numbers = re.search(r"(?:claude|gpt-|gemini|gemma)[a-z-]*(\d)(?:[.-](\d{1,2})(?![\da-z]))?", id)
    return (int(numbers[1]), int(numbers[2] or 0)) if numbers else _NEWEST
