"""Publishing tools for an AI agent. They are served over MCP, and reach the service only through the SDK."""
