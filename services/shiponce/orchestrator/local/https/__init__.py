"""HTTPS at the gateway: its settings, its part of the Caddyfile, and the state of its certificates."""
