"""An engine that runs a transformers model inside the shim. Importing it does not import torch."""

from thinkrelay.engines.embedded.engine import EmbeddedEngine

__all__ = ["EmbeddedEngine"]
