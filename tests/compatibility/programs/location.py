"""Prints where the package comes from."""

import json

import thinkrelay.cli

print(json.dumps(thinkrelay.cli.__file__))
