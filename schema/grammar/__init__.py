"""The pieces from which the call syntaxes and `constraint.py` build their grammars."""
