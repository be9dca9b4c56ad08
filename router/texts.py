"""How the parts of a message become one text."""

from collections.abc import Iterable


def joined(parts: Iterable[str]) -> str:
    """Join with a newline where two parts would otherwise run into one word."""
    pieces: list[str] = []
    for part in filter(None, parts):
        if pieces and not (pieces[-1][-1].isspace() or part[0].isspace()):
            pieces.append("\n")
        pieces.append(part)
    return "".join(pieces)


def left_out(kind: str) -> str:
    """Stands for media that the model cannot be given. A refusal would end an agent's session."""
    reason = "reads only text" if kind == "image" else "cannot be given it"
    return f"[{kind} left out: this model {reason}]"
