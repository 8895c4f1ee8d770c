"""Admit a message, drive the agent, settle the outcome."""
