"""The `thinkrelay` command."""
