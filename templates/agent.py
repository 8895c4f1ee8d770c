from flue import agent, use_persistent_state, use_tool


@agent
def assistant() -> str:
    # This function runs again before every model call, so what it returns can follow the state.
    notes, set_notes = use_persistent_state("notes", [])

    @use_tool
    def remember(note: str) -> str:
        """Keep a note for the rest of this conversation."""
        set_notes(lambda old: [*old, note])
        return f"Noted: {note}"

    return f"You are a helpful assistant. Answer briefly. Your notes: {'; '.join(notes) or 'none yet'}."
