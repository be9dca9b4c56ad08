"""From a conversation to token ids, a ReasoningPrefill and a constraint."""

from thinkrelay.model.conversation import (
    Conversation,
    ImagePart,
    Message,
    ModelError,
    PastCall,
    PromptError,
    PromptTooLong,
    Role,
)
from thinkrelay.model.model import Model, Prompt

__all__ = [
    "Conversation",
    "ImagePart",
    "Message",
    "Model",
    "ModelError",
    "PastCall",
    "Prompt",
    "PromptError",
    "PromptTooLong",
    "Role",
]
