"""Divides a turn into its thoughts and its answer."""
