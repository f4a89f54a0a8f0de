"""The web console's server: its pages, the HTTP API, and MCP over HTTP. It calls Publish with its caller's token.

It stores nothing. `routes.py` is the place to start.
"""
