"""Finding a model's output format from its checkpoint."""
