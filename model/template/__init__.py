"""A chat template: what it needs of a history, its thinking switch, and the tail of its prompt."""
