"""Tools for an agent, served over MCP and built on the SDK alone."""
