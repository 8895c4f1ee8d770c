"""The wire protocols. A run imports only the one that it speaks."""
