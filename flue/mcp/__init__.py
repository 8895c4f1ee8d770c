"""MCP servers as tools. The runtime needs only `toolset.open_mcp_toolset`.

The SDK is slow to import, so `toolset` and `server` do without it: servers start up while it loads.
"""
