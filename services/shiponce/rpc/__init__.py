"""What both gRPC servers share: start-up, health, tokens, errors and checks on requests."""
