"""A schema's patterns. `syntax.py` reads one into a tree, and `characters.py` says what its classes admit.

The tree has three uses. `values.py` searches a long text exactly, `keys.py` searches a short one with the
standard library alone and in counted steps, and `machine.py` gives a grammar its states.
"""
