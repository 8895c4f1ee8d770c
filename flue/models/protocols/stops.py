"""What a stop reason means. A turn counts as complete only if its reason is known to be a normal end.

Gateways pass on any vendor's word over any protocol, so one vocabulary serves them all. The words are written here
without letter case and separators.
"""

import re

from flue._util.text import one_line
from flue.interfaces.draft import Draft
from flue.models.failures import ProviderError

_NO_REASON = {"", "null", "none", "unspecified"}
_NORMAL = {
    *("stop", "stopped", "stopsequence", "stopword", "stopstring", "stoptoken", "stoptrigger", "stopcriteria"),
    *("end", "ended", "endturn", "endofturn", "endoftext", "endofsequence", "endsequence", "endofmessage"),
    *("eos", "eostoken", "eosfound", "eog", "eogtoken", "eot", "eom"),
    *("complete", "completed", "done", "finish", "finished", "normal", "success"),
    *("toolcall", "toolcalls", "tooluse", "functioncall", "functioncalls"),
}
_CUT = {
    *("length", "modellength", "maxlength", "maxtokens", "maxnewtokens", "maxoutputtokens", "tokenlimit"),
    "modelcontextwindowexceeded",
}
_FILTERED = {
    *("refusal", "contentfilter", "contentfiltered", "sensitive", "moderation", "blocked", "blacklist", "errortoxic"),
    *("safety", "recitation", "language", "blocklist", "prohibitedcontent", "spii", "jailbreak"),
    *("imagesafety", "imagerecitation", "imageprohibitedcontent"),
    *("escalation", "modelarmor", "puplimiteddisabled", "guardrailintervened"),
}
_WORTH_A_RETRY = {
    *("error", "abort", "other", "timeout", "servertimeout", "networkerror", "insufficientsystemresource"),
    *("malformedfunctioncall", "malformedresponse", "unexpectedtoolcall", "schemaenforcementfailed"),
}
_WIDTH = 400


def is_given(reason: str) -> bool:
    """Whether this is a reason at all. Some servers write "null" in each chunk until the last."""
    return _word(reason) not in _NO_REASON


def is_normal(reason: str) -> bool:
    return _word(reason) in _NORMAL


def is_known_failure(reason: str) -> bool:
    word = _word(reason)
    return word in _CUT or word in _FILTERED or word in _WORTH_A_RETRY


def end_turn(draft: Draft, reason: str, explanation: str | None = None) -> None:
    """Set the draft's `stop` for this reason, or raise `ProviderError`."""
    word = _word(reason)
    if word in _NORMAL:
        return
    if word in _CUT:
        draft.stop = "length"
    elif word == "refusal" and not explanation:  # the turn's own text is all that explains it
        draft.stop = "refusal"
    elif word in _FILTERED:
        raise filtered(reason, explanation)
    elif word == "missingthoughtsignature":
        raise ProviderError("the provider says that a thought signature is missing", "reasoning")
    elif word in _WORTH_A_RETRY:
        raise ProviderError(f"the provider ended the reply with {_described(reason, explanation)}", "transient")
    else:
        problem = f"the provider ended the reply with {_described(reason, explanation)}"
        raise ProviderError(f"{problem}, which is not known to be a normal end. Try again, or use another model")


def filtered(reason: str, explanation: str | None = None) -> ProviderError:
    return ProviderError(f"the provider's filter stopped the reply with {_described(reason, explanation)}", "refused")


def broke_off() -> ProviderError:
    return ProviderError("the stream ended before the reply was complete", "transient")


def _word(reason: str) -> str:
    return re.sub(r"[^a-z0-9]", "", reason.lower()).removeprefix("finishreason")


def _described(reason: str, explanation: str | None) -> str:
    named = f"the finish reason {one_line(reason, 100)!r}"
    return f"{named}: {one_line(explanation, _WIDTH)}" if explanation else named
