"""Background work that no deployment waits for: retention, the expiry of previews, and webhooks."""
