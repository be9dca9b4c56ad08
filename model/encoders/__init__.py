"""Renderers for checkpoints that ship no Jinja template: their own Python, or their vendor's library."""
