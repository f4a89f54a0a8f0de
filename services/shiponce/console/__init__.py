"""The web console: static pages, and an HTTP face on the SDK. It keeps no state, and acts with its caller's token."""
