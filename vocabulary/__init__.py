"""A checkpoint's tokenizer, read in one way for routers and shims. No code in the checkpoint is run."""

from thinkrelay.vocabulary.files import TEKKEN, VocabularyError, read_tokenizer

__all__ = ["TEKKEN", "VocabularyError", "read_tokenizer"]
