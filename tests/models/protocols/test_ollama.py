"""Ollama cuts a long prompt without an error. The real one, from .ci/services/ollama.sh, has a window of 256 tokens."""

import os

import pytest

from tests.support import wire
from tests.support.model import Reply, chunk, refuse

URL = os.environ.get("FLUE_TEST_OLLAMA_URL")
real = pytest.mark.skipif(not URL, reason="FLUE_TEST_OLLAMA_URL is not set")
each_route = pytest.mark.parametrize("provider", ["ollama", "openai-compatible"])
QUESTION = "Is the sky blue? Answer yes or no."


@pytest.fixture
def ask(project):
    """Asks for a reply of one word."""
    project.env |= {"OLLAMA_BASE_URL": f"{URL}/v1", "OPENAI_COMPATIBLE_BASE_URL": f"{URL}/v1"}

    def ask(provider, message, keywords="extra={'stop': [' ', ',', '.']}"):
        project.agent(f"""
            @agent
            def oracle():
                use_model("{provider}/smollm2", temperature=0, compaction=False, {keywords})
                return "Be brief."
        """)
        return project.run("--id", "c", message=message, timeout=300)

    return ask


@real
@each_route
def test_a_conversation_that_fits_goes_on(ask, provider):
    assert ask(provider, "word " * 100 + QUESTION).reply
    assert ask(provider, QUESTION).reply


@real
@each_route
def test_a_cut_message_fails_the_run_with_the_cure(ask, provider):
    message = ask(provider, "word " * 300 + QUESTION).error("context_overflow")
    assert "256 tokens" in message
    assert "OLLAMA_CONTEXT_LENGTH" in message


@real
@each_route
def test_a_history_that_loses_old_messages_fails_the_run(ask, provider):
    assert ask(provider, "word " * 190 + QUESTION).reply
    ask(provider, "word " * 40 + QUESTION).error("context_overflow")


@real
@pytest.mark.parametrize("protocol", ["openai-responses", "anthropic"])
def test_the_cut_is_found_on_the_other_protocols_too(project, ask, protocol):
    project.write("flue.config.toml", f'[providers.ollama]\nprotocol = "{protocol}"')
    ask("ollama", "word " * 300 + QUESTION, "max_tokens=16").error("context_overflow")


@real
def test_a_history_with_calls_is_checked_too(project):
    project.env["OLLAMA_BASE_URL"] = f"{URL}/v1"
    project.agent("""
        def look(at: str) -> str:
            return "blue"

        @agent
        def oracle():
            use_model("ollama/smollm2", compaction=False, max_tokens=5)
            use_tool(look)
    """)
    assert project.run("--id", "c", "--model", "flue/echo", message=f'/look {{"at": "{"sky " * 150}"}}').reply == "blue"
    project.run("--id", "c", message=QUESTION, timeout=300).error("context_overflow")


@real
def test_a_model_that_cannot_think_answers_without(ask):
    assert ask("ollama", QUESTION, "thinking='low', extra={'stop': [' ', ',', '.']}").reply


@pytest.mark.parametrize(("input_tokens", "status"), [(4096, 1), (30, 1), (5300, 0)])
def test_behind_a_proxy_the_count_of_tokens_tells(project, model, input_tokens, status):
    last = chunk("stop") | {"system_fingerprint": "fp_ollama"}
    usage = {"usage": {"prompt_tokens": input_tokens, "completion_tokens": 1}}
    answer = Reply([chunk(content="Yes."), last, usage, "[DONE]"])
    model.script(lambda request: answer if request else refuse(404, "Not found"))
    assert project.run(message="wordy " * 4000).status == status


@pytest.mark.parametrize(("is_ollama", "status"), [(True, 1), (False, 0)])
def test_a_full_window_gives_ollama_away_on_a_protocol_without_its_fingerprint(project, model, is_ollama, status):
    *events, last = wire.events("openai-responses", ["Yes."])
    last["response"]["usage"] = {"input_tokens": 4096, "output_tokens": 2}
    running = Reply(body={"models": [{"name": "gpt-5.5:latest", "context_length": 4096}]})
    own_api = running if is_ollama else refuse(404, "Not found")
    model.script(lambda request: Reply([*events, last]) if request else own_api)
    project.env |= wire.environment("openai-responses", project.env["OPENAI_COMPATIBLE_BASE_URL"])
    finished = project.run()
    assert (finished.status, "Ollama cut the prompt" in finished.stdout) == (status, is_ollama)


@real
@pytest.mark.parametrize("protocol", ["openai-chat", "openai-responses", "anthropic"])
def test_a_reply_that_is_cut_at_the_limit_is_no_success(project, ask, protocol):
    project.write("flue.config.toml", f'[providers.ollama]\nprotocol = "{protocol}"')
    ask("ollama", "Tell a long story about the sea.", "max_tokens=16").error("output_truncated")


@pytest.mark.parametrize(("output_tokens", "status"), [(16, 1), (15, 0)])
def test_a_completed_response_that_used_its_whole_limit_was_cut(project, model, output_tokens, status):
    *events, last = wire.events("openai-responses", ["Once upon a"])
    last["response"]["usage"] = {"input_tokens": 10, "output_tokens": output_tokens}
    model.script(lambda request: Reply([*events, last]))
    project.env |= wire.environment("openai-responses", project.env["OPENAI_COMPATIBLE_BASE_URL"])
    project.agent("@agent\ndef a(): use_model('openai/gpt-5.5', max_tokens=16)")
    assert project.run().status == status
