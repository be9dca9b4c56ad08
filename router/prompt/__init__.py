"""From a conversation to token ids, a ReasoningPrefill and a constraint."""
