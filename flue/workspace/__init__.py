"""An agent's hands: the sandbox, the tools that work in it, and what a repository says to agents."""
