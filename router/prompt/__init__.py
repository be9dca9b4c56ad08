"""From a conversation to token ids, a ReasoningPrefill and a constraint."""

from thinkrelay.router.prompt.checkpoint import ModelError
from thinkrelay.router.prompt.conversation import (
    Conversation,
    Message,
    PastCall,
    PromptError,
    PromptTooLong,
    Role,
)
from thinkrelay.router.prompt.grammar import GrammarChecker
from thinkrelay.router.prompt.model import Model, Prompt

__all__ = [
    "Conversation",
    "GrammarChecker",
    "Message",
    "Model",
    "ModelError",
    "PastCall",
    "Prompt",
    "PromptError",
    "PromptTooLong",
    "Role",
]
