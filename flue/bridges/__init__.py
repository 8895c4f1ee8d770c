"""Clients for other programs: MCP servers and ACP harnesses."""
