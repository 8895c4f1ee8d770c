# The reference MCP server, and the protocol's conformance suite.
node_packages mcp @modelcontextprotocol/server-everything@2026.8.31
node_packages mcp-conformance @modelcontextprotocol/conformance@0.1.16
export PATH=$CI_TOOLS/mcp/node_modules/node/bin:$PATH
export FLUE_TEST_MCP_EVERYTHING=$CI_TOOLS/mcp/node_modules/.bin/mcp-server-everything
export FLUE_TEST_MCP_CONFORMANCE=$CI_TOOLS/mcp-conformance/node_modules/.bin/conformance
