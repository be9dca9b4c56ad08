"""Finding out, in a process of its own, whether a grammar compiles."""
