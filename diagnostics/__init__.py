"""The tools behind `check`, `explain`, `replay` and `probe`."""
