"""Searches text that arrives in pieces. It knows no format."""
