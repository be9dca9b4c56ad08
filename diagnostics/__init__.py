"""Captures, what is suspicious in them, their annotation, and the commands that examine a model."""
