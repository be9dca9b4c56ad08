"""The router: APIs in front, a fleet behind, and the pipeline that joins them."""
