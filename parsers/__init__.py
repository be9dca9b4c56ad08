"""Turn a model's tokens into reasoning, content and tool calls."""
