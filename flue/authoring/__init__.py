"""What an agent file uses: `@agent`, `@workflow`, `@tool` and the hooks."""
