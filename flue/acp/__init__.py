"""The Agent Client Protocol: the client drives a harness, and the server serves an editor."""
