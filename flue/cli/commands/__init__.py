"""One module per command, loaded on demand."""
