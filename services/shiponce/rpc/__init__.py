"""What both gRPC servers share: start-up, tokens, errors and checks on requests."""
