"""The gRPC services: one class of calls for each, and the server that runs them."""
