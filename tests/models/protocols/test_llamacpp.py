"""A real model behind a real llama.cpp server, as .ci/services/llama.sh starts it."""

import os

import pytest

URL = os.environ.get("FLUE_TEST_LLAMACPP_URL")
pytestmark = pytest.mark.skipif(not URL, reason="FLUE_TEST_LLAMACPP_URL is not set")


@pytest.mark.parametrize("protocol", ["openai-chat", "openai-responses", "anthropic"])
def test_a_conversation_with_tool_calls_goes_on_in_a_second_run(project, protocol):
    project.write("flue.config.toml", f'[providers.llamacpp]\nprotocol = "{protocol}"\nbase_url = "{URL}"')
    project.agent("""
        def get_weather(city: str) -> str:
            pathlib.Path("city").write_text(city)
            return f"It is sunny in {city}. Is it sunny in {city}? Answer yes or no."  # so small a model may ramble

        @agent
        def weather():
            use_model("llamacpp/smollm2", temperature=0, max_tokens=200)
            use_tool(get_weather)
    """)
    usages = []
    for city in ("Paris", "Rome"):
        run = project.run("--id", "c", message=f"What is the weather in {city}?", timeout=300)
        assert run.reply.startswith("Yes") and (project.root / "city").read_text() == city
        usages.append(usage := run.envelope["usage"])
        assert (usage["turns"], usage["toolCalls"], usage["cost"]) == (2, 1, None)
    assert usages[1]["inputTokens"] > usages[0]["inputTokens"] + 50  # the server read the first run's turns again


@pytest.mark.parametrize("protocol", ["openai-chat", "openai-responses", "anthropic"])
def test_a_message_larger_than_the_window_is_an_overflow(project, protocol):
    project.write("flue.config.toml", f'[providers.llamacpp]\nprotocol = "{protocol}"\nbase_url = "{URL}"')
    project.run("--model", "llamacpp/smollm2", message="word " * 5000, timeout=300).error("context_overflow")


def test_the_servers_own_model_is_listed(project):
    project.env |= {"LLAMACPP_BASE_URL": URL, "FLUE_MODEL": "", "OPENAI_COMPATIBLE_BASE_URL": ""}
    assert "llamacpp/smollm2" in [row["modelId"] for row in project.flue("models", "--json").json]


def test_the_servers_own_model_answers_a_ping(project):
    project.env |= {"LLAMACPP_BASE_URL": URL, "FLUE_MODEL": "", "OPENAI_COMPATIBLE_BASE_URL": ""}
    assert project.flue("models", "--ping", "--model", "llamacpp/smollm2", timeout=120).status == 0
