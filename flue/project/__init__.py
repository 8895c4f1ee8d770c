"""The project around an agent file: its root, settings, `.env` and modules."""
