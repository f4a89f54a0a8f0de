"""Runs one deployment from start to end, for the replica that owns its claim."""
