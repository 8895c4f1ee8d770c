from agent import assistant

import flue
from flue.testing import call, render


def test_a_note_reaches_the_status():
    view = render(assistant)
    assert view.call("remember", note="likes tea") == "Noted: likes tea"
    assert view.state == {"notes": ["likes tea"]}
    assert "likes tea" in view.status


def test_notes_last_from_one_message_to_the_next(flue_model):
    # The fixture flue_model takes the place of every model, and brings a scratch store.
    flue_model.add(call("remember", note="likes tea"), "I will remember that.", "Tea.")
    flue.run(assistant, "I like tea.", id="chat")
    assert flue.run(assistant, "What do I like?", id="chat").message == "Tea."
    assert "likes tea" in flue_model.requests[-1].status
