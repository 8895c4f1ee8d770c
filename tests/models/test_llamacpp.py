"""A real model behind a real llama.cpp server, as .ci/services/llama.sh starts it."""

import os

import pytest

URL = os.environ.get("FLUE_TEST_LLAMACPP_URL")
pytestmark = pytest.mark.skipif(not URL, reason="FLUE_TEST_LLAMACPP_URL is not set")


@pytest.mark.parametrize("protocol", ["openai-chat", "openai-responses", "anthropic"])
def test_a_tool_is_called_and_a_second_run_continues(project, protocol):
    project.write("flue.config.toml", f'[providers.llamacpp]\nprotocol = "{protocol}"\nbase_url = "{URL}"')
    project.agent("""
        @agent
        def weather():
            use_model("llamacpp/smollm2", temperature=0, max_tokens=200)
            asked, set_asked = use_persistent_state("asked", False)

            def get_weather(city: str) -> str:
                pathlib.Path("city").write_text(city)
                set_asked(True)
                return f"It is sunny in {city}."

            if not asked:
                use_tool(get_weather)
    """)
    first = project.run("--id", "c", message="What is the weather in Paris?", timeout=300)
    assert first.reply and (project.root / "city").read_text() == "Paris"
    assert (first.envelope["usage"]["turns"], first.envelope["usage"]["toolCalls"]) == (2, 1)
    second = project.run("--id", "c", message="Which city did I ask about? Answer in one word.", timeout=300)
    assert "Paris" in second.reply and second.envelope["created"] is False
    assert second.envelope["usage"]["inputTokens"] > 0 and second.envelope["usage"]["cost"] is None


@pytest.mark.parametrize("protocol", ["openai-chat", "openai-responses", "anthropic"])
def test_a_message_larger_than_the_window_is_an_overflow(project, protocol):
    project.write("flue.config.toml", f'[providers.llamacpp]\nprotocol = "{protocol}"\nbase_url = "{URL}"')
    project.run("--model", "llamacpp/smollm2", message="word " * 5000, timeout=300).error("context_overflow")


def test_the_servers_own_model_is_listed_and_answers_a_ping(project):
    project.env |= {"LLAMACPP_BASE_URL": URL, "FLUE_MODEL": "", "OPENAI_COMPATIBLE_BASE_URL": ""}
    assert "llamacpp/smollm2" in [row["modelId"] for row in project.flue("models", "--json").json]
    assert project.flue("models", "--ping", "--model", "llamacpp/smollm2", timeout=120).status == 0
