"""An agent, served to an editor over the Agent Client Protocol."""
