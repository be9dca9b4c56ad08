"""Finding out, in a helper, whether a grammar compiles."""
