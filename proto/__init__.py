"""Protocol buffers: the sources are under `thinkrelay/`, and `make proto` generates the rest."""
