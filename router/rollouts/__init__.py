"""Rollouts: the turns that a router records for a trainer, and the samples that they make."""
