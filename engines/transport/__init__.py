"""How adapters reach an engine in another process. Every token passes through one `stream` method."""
