# The reference MCP server.
node_packages mcp @modelcontextprotocol/server-everything@2026.8.31
export PATH=$CI_TOOLS/mcp/node_modules/node/bin:$PATH
export FLUE_TEST_MCP_EVERYTHING=$CI_TOOLS/mcp/node_modules/.bin/mcp-server-everything
