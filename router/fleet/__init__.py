"""The workers, and the choice among them."""
