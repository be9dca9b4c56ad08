"""Says whether a prompt went on from its conversation's last turn, and if not, why and what to do."""

from dataclasses import dataclass

from thinkrelay.diagnostics.capture import Origin

# For each cause that the router gives, these are what happened and what to do.
CAUSES: dict[str, tuple[str, str]] = {
    "edited_turn": (
        "The client changed that turn, or a message before it.",
        "Have the client send each message back unchanged, and trim its history only rarely.",
    ),
    "changed_tools": (
        "The request's tools, or their order, changed.",
        "Send the same list in every turn, and narrow it with tool_choice's allowed_tools.",
    ),
    "changed_system_text": (
        "The system text changed.",
        "Keep it fixed, and put what changes, such as the time, in a message at the end.",
    ),
    "changed_settings": (
        "A setting that the template reads changed, such as thinking, its effort or the date.",
        "Keep reasoning_effort and chat_template_kwargs the same through a conversation.",
    ),
    "dropped_thoughts": (
        "At a new question, the earlier thoughts were left out.",
        'Most models expect that. To keep them where the template can, send "preserve_thinking": true.',
    ),
    "rewritten_by_template": (
        "The template wrote the earlier messages differently once the new ones followed.",
        "The client is not at fault. If it happens in every turn, try another --chat-template.",
    ),
    "recovered_turn": (
        "That turn was cut short or its markup was garbled, so the template wrote it afresh.",
        "This keeps the model from copying a mistake. If it is frequent, explain that turn's own answer.",
    ),
    "context_overflow": (
        "With the thoughts that the client had left out, the prompt would not fit the context.",
        "Have the client shorten its history, or serve the model with a longer context.",
    ),
    "ambiguous_turn": (
        "Several remembered turns fit the client's copy, so none was used.",
        "Have the client send its thoughts back, or give each run a cache_salt of its own.",
    ),
    "forgotten_turn": (
        "The router knows no such conversation. The client may have changed its first question, its "
        "cache_salt or several messages. Or the turn is over an hour old, the memory was full, or it was "
        "written elsewhere or before a restart.",
        "Check that the client sends its history back unchanged. If it does, raise --turn-memory, and give "
        "several routers one Valkey as --response-store.",
    ),
}
_NOT_CACHED = (
    "The prompt is not why so little was cached. The embedded engine has no prefix cache. For any other, "
    "check that it has prefix caching on, reports it and has room, whether the last turn ran on another "
    "worker, and whether tenants' caches have been separated since."
)


@dataclass(frozen=True, slots=True)
class CacheNote:
    verdict: str  # This is the cause, or "exact".
    facts: str
    remedy: str  # It is empty if there is nothing to do.


def cache_note(request: Origin | None) -> CacheNote | None:
    """None for a first turn, a raw prompt, or a router that remembers no turns."""
    if not (request and (turn := request.last_turn)):
        return None
    shared, cached = turn.shared_tokens, request.cached_tokens
    if turn.cause is None:
        facts = [f"The prompt begins with all {shared or 0:,} tokens of the conversation's last turn."]
        remedy = _NOT_CACHED if cached is not None and 2 * cached < (shared or 0) else ""
    else:
        why, remedy = CAUSES.get(turn.cause, ("", ""))  # A later release may know more causes.
        left = "The prompt was made without the conversation's last turn."
        if shared is not None:
            left = f"The prompt leaves the conversation's last turn at token {shared:,}."
        facts = [left, why]
    if count := turn.restored_thoughts:
        facts.append(
            f"The router restored {count:,} thought{'s' * (count != 1)} that the client had left out."
        )
    if cached is not None:
        facts.append(
            f"The engine reported {cached:,} of the prompt's {request.prompt_tokens:,} tokens as cached."
        )
    return CacheNote(turn.cause or "exact", " ".join(filter(None, facts)), remedy)
