"""Turns a model's tokens into reasoning, content and tool calls. See docs/internals.md."""

from thinkrelay.parsers.choice import ChoiceState, parse
from thinkrelay.parsers.constraint import Constraint, ConstraintError, build_constraint
from thinkrelay.parsers.decisions import RULES, SUSPICIOUS, Decision
from thinkrelay.parsers.events import (
    Arguments,
    Call,
    CallEnd,
    CallStart,
    Collected,
    Content,
    Event,
    Finish,
    FinishReason,
    Reasoning,
    collect,
)
from thinkrelay.parsers.format import Format, FormatError
from thinkrelay.parsers.formats import FORMATS, PLAIN, load_format
from thinkrelay.parsers.formats.tables import format_from_dict
from thinkrelay.parsers.prefill import ReasoningPrefill, Thinking, reasoning_prefill
from thinkrelay.parsers.spec import OutputSpec, Schema, Tool, ToolChoice
from thinkrelay.parsers.syntaxes.base import NativeGrammarState
from thinkrelay.parsers.turn.framing import Closing, ClosingCause
from thinkrelay.parsers.vocabulary import TurnStarts, Vocabulary

__all__ = [
    "FORMATS",
    "PLAIN",
    "RULES",
    "SUSPICIOUS",
    "Arguments",
    "Call",
    "CallEnd",
    "CallStart",
    "ChoiceState",
    "Closing",
    "ClosingCause",
    "Collected",
    "Constraint",
    "ConstraintError",
    "Content",
    "Decision",
    "Event",
    "Finish",
    "FinishReason",
    "Format",
    "FormatError",
    "NativeGrammarState",
    "OutputSpec",
    "Reasoning",
    "ReasoningPrefill",
    "Schema",
    "Thinking",
    "Tool",
    "ToolChoice",
    "TurnStarts",
    "Vocabulary",
    "build_constraint",
    "collect",
    "format_from_dict",
    "load_format",
    "parse",
    "reasoning_prefill",
]
