"""Keeps finished responses for later requests, in SQLite or in Valkey or Redis."""
