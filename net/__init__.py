"""The gRPC client and the TLS from a secret, which the link and the engines' adapters share."""
