"""What a repository says to agents: AGENTS.md, and its skills, commands, rules and subagents."""
