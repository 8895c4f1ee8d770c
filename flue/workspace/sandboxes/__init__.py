"""Where the tools act: a folder on this machine behind a policy, the same with an isolated shell, or the user's own."""
