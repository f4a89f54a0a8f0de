"""The gRPC surface: who may call what, checks on requests, listings, uploads and variables."""
