import time
from email.utils import formatdate

import pytest

from flue.models.endpoint import Key
from flue.models.failures import classify


@pytest.mark.parametrize(
    ("status", "words", "kind"),
    [
        (400, "Please reduce the length of the messages or completion.", "overflow"),
        (400, "This model's maximum prompt length is 131072 but the request contains 140000 tokens.", "overflow"),
        (400, "The input (9000 tokens) is longer than the model's context length (8192 tokens).", "overflow"),
        (400, "input length and `max_tokens` exceed context limit: 190000 + 64000 > 200000", "overflow"),
        (500, "prompt too long; exceeded max context length by 12 tokens", "overflow"),
        (413, "<html>Entity Too Large</html>", "overflow"),
        (400, "The conversation does not fit in this deployment.", "overflow"),
        (400, "You sent 9000 tokens; we take at most 8000.", "overflow"),
        (422, "`inputs` must have less than 4096 tokens. Given: 5000", "overflow"),
        (400, "max_tokens: 64000 > 32000, which is the maximum allowed number of output tokens", "fatal"),
        (400, "Invalid 'tools[0].description': string too long. The request was refused.", "fatal"),
        (429, "Too many tokens per day; reduce the length of the messages.", "rate_limit"),
        (413, "Request too large for this model on tokens per minute (TPM): Limit 6000", "rate_limit"),
        (429, "Rate limit on tokens per min (TPM): Limit 30000, Used 29000, Requested 2000.", "rate_limit"),
        (429, "Request too large on tokens per min (TPM): Limit 30000, Requested 45000.", "fatal"),
        (400, "messages.1.content.0: Invalid `signature` in `thinking` block.", "reasoning"),
        (400, "Function call is missing a thought_signature in functionCall parts.", "reasoning"),
        (400, "Corrupted thought signature.", "reasoning"),
        (400, "The encrypted content for item rs_1 could not be verified.", "reasoning"),
        (404, "Item with id 'rs_1' not found. Items are not persisted when `store` is set to false.", "reasoning"),
        (400, "Unsupported parameter: 'reasoning.effort' is not supported with this model.", "fatal"),
        (400, "messages.0.content.1.image.source.base64: image exceeds 5 MB maximum", "images"),
        (400, "Could not process image", "images"),
        (400, "unknown variant `image_url`, expected `text`", "images"),
        (404, "No endpoints found that support image input", "images"),
        (500, "image input is not supported - hint: provide the mmproj", "images"),
        (404, "The model gpt-image-9 does not exist", "fatal"),
        (400, "Your credit balance is too low to access the API.", "fatal"),
        (400, "Request rejected: monthly budget exceeded for this team", "fatal"),
        (400, "This request exceeds your monthly token budget", "fatal"),
        (400, "The request would exceed the daily allowance of 9000 tokens", "fatal"),
        (429, "Budget has been exceeded! Current cost: 10.2, Max budget: 10", "fatal"),
        (400, "The prompt exceeds the token budget of this model", "overflow"),
        (400, "The PDF specified was not valid.", "images"),
        (503, "upstream error: retry budget exhausted", "transient"),
        (503, "Loading model", "loading"),
        (503, '<html>Down for maintenance <img loading="lazy"></html>', "transient"),
        (503, "The server is overloaded", "transient"),
        (400, "Output blocked by content filtering policy", "refused"),
        (402, "Insufficient Balance", "fatal"),
        (403, "Not available in your region", "fatal"),
        (308, "", "fatal"),
        (408, "", "transient"),
        (502, "<html>Bad Gateway</html>", "transient"),
        (529, "Overloaded", "transient"),
    ],
)
def test_words_and_status_give_the_kind(status, words, kind):
    assert classify(status, {}, {"error": {"message": words}}).kind == classify(status, {}, words).kind == kind


@pytest.mark.parametrize(
    "error",
    [
        {"message": "You exceeded your current quota.", "code": "insufficient_quota"},
        {
            "message": "Rate limited",
            "type": "rate_limit_error",
            "details": {"error_code": "enforced_spend_limit_reached"},
        },
        {"message": "Limit reached", "type": "billing_error"},
        {"message": "Quota exceeded", "details": [{"violations": [{"quotaId": "RequestsPerDayPerProject"}]}]},
    ],
)
def test_a_spent_quota_is_not_worth_a_retry(error):
    failure = classify(429, {}, {"error": error})
    assert failure.kind == "fatal" and "spent" in failure.message


@pytest.mark.parametrize(
    ("status", "verdict", "kind"), [(500, "false", "fatal"), (429, "false", "fatal"), (400, "true", "transient")]
)
def test_the_server_has_the_last_word_on_retrying(status, verdict, kind):
    assert classify(status, {"x-should-retry": verdict}, "no").kind == kind


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"retry-after-ms": "250", "retry-after": "1"}, 0.25),
        ({"retry-after-ms": "0", "retry-after": "1"}, 1),
        ({"retry-after": "0"}, 0),
        ({"retry-after": "1.5"}, 1.5),
        ({"retry-after": "Sat, 01 Jan 2000 00:00:00 GMT"}, 0),
        *(({"retry-after": nonsense}, None) for nonsense in ("soon", "nan", "inf", "-5", "")),
    ],
)
def test_the_wait_is_read_from_the_headers(headers, seconds):
    assert classify(429, headers, "").retry_after == seconds


@pytest.mark.parametrize(
    ("words", "seconds"),
    [
        ("Please try again in 4.5s.", 4.5),
        ("Please try again in 250ms. Visit the docs.", 0.25),
        ("Please try again in 1m4.5s", 64.5),
        ("Please retry after 20 seconds.", 20),
        ("Try again in a moment.", None),
    ],
)
def test_the_wait_may_be_stated_in_the_message(words, seconds):
    assert classify(0, {}, {"code": "rate_limit_exceeded", "message": words}).retry_after == seconds


def test_the_wait_may_be_a_date():
    headers = {"retry-after": formatdate(time.time() + 3600, usegmt=True)}
    assert classify(429, headers, "").retry_after == pytest.approx(3600, abs=60)


def test_a_refused_key_is_named_only_by_its_variable():
    message = classify(401, {}, {"error": {"message": "Bad key: abc12."}}, Key("MY_KEY", "abc12")).message
    assert "MY_KEY" in message and "abc12" not in message
    assert "set MY_KEY" in classify(401, {}, "", Key("MY_KEY", "")).message


@pytest.mark.parametrize("body", [None, "", [], {}, 7, [{"error": {"message": ["a"]}}], {"error": {"code": {}}}])
def test_any_body_gives_a_message(body):
    assert len(classify(500, {}, body).message) > len("HTTP 500: ")
