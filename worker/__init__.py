"""What every shim shares, and the plain role that does not divide a request."""
