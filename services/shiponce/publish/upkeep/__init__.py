"""Background work that no deployment waits for: retention and webhooks."""
