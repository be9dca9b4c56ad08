"""A gateway, ours or SMG, in front of scripted SGLang engines, and clients that check what they time."""
