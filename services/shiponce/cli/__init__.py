"""The `shiponce` command."""
