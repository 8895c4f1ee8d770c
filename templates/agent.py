from flue import agent, use_persistent_state, use_status, use_tool


@agent
def assistant() -> str:
    # This function runs again before every model call, so its tools and status can follow the state.
    notes, set_notes = use_persistent_state("notes", [])

    @use_tool
    def remember(note: str) -> str:
        """Keep a note for the rest of this conversation."""
        set_notes(lambda old: [*old, note])
        return f"Noted: {note}"

    # What changes goes into the status. Changing the instructions would defeat the provider's cache.
    use_status(f"Your notes: {'; '.join(notes) or 'none yet'}.")
    return "You are a helpful assistant. Answer briefly."
