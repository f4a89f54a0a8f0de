"""The shiponce SDK."""
