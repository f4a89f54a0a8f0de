"""The web console: static pages, and an HTTP API over the SDK. It keeps no state, and uses its caller's token."""
