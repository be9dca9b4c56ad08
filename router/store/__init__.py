"""Keeps finished responses for later requests, in the router's memory or in Valkey or Redis."""
