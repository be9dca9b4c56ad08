"""One reading of JSON Schema, from which come types, grammars, the plain form and the check."""
