"""Serves event logs to watchers, on every replica."""
