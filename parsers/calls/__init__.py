"""Divides an answer into content and calls."""
