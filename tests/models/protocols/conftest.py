import pytest

from tests.support import wire


@pytest.fixture
def speak(project, model):
    """Makes the project's agent speak a protocol to the scripted server, with these keywords of `use_model`."""

    def speak(protocol, keywords=""):
        project.env |= wire.environment(protocol, model.url)
        project.agent(f"""
            def note(text: str) -> str:
                return f"noted {{text}}"

            @agent
            def keeper():
                use_model({keywords})
                use_tool(note)
                return "Be brief."
        """)

    return speak
