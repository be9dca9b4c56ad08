"""What the parser chose and why, as data that spans, counters and `explain` all read."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Decision:
    rule: str  # This is a key of RULES.
    position: int  # This is the index of the token that settled it.
    before: str  # The states are start, header, reasoning, content, call and end.
    after: str
    detail: str = ""


_ORDINARY = {
    "starts_in_thought": "The prompt ends inside an open thought, so the output starts as reasoning.",
    "starts_in_answer": "The prompt leaves no thought to open, so the output starts as content.",
    "demand_omitted": "The limit on pattern work left this demand to the check after the grammar.",
    "thought_opened": "The model opened a thought, which the prompt had left to it.",
    "no_thought": "The model could have opened a thought and did not.",
    "thought_closed": "The thought's closer came, so reasoning ends here.",
    "thought_ended_by_calls": "In this family the calls' opener ends a thought, so reasoning ends here.",
    "closer_forced": "The thinking budget was spent, so this closer was forced on the model.",
    "closer_supplied": "The model ended its turn inside the thought, so this closer was written for it.",
    "closer_after_loop": "The thought only repeated one passage, so this closer was written for the model.",
    "thought_went_on": "Soon after a closer was written for it, the model closed this text as a thought.",
    "new_turn": "After a closer was written for it, the model began another turn, which ends this one.",
    "turn_restarted": "After a closer was written for it, the model began its turn anew before any answer.",
    "late_think_marker": "Only a turn's first thought is reasoning, so this think marker is text.",
    "spelled_marker": "A marker spelled in ordinary tokens is text, since the vocabulary has a token for it.",
    "message_opened": "A message's header says what its body is.",
    "message_closed": "A terminator ended the message.",
    "not_a_header": "The text is no message header, so it is content.",
    "call_started": "The family's call markup named a tool.",
    "call_ended": "The call's arguments are complete.",
    "calls_not_allowed": "The request allows no call here, so call markup is text.",
    "not_a_call": "The markup names no tool, so it is text.",
    "not_an_offered_tool": "A call with no marker counts only if it names an offered tool and its arguments.",
    "markup_in_thought": "Call markup in a thought is reasoning unless it is the last thing in the turn.",
    "markup_in_value": "The value goes on after this markup, so the markup is part of it.",
    "name_collapsed": "A doubled name is the offered tool of that name.",
    "value_kept_as_string": "The value looks like JSON, but only a string is admitted for it.",
    "value_decoded": "The value could be a string, but it reads as another type that is admitted.",
    "stop_string": "A stop string matched in content.",
    "token_limit": "The token limit cut the output.",
    "broken_character": "The token limit fell inside a character, whose first bytes are left out.",
    "turn_ended": "The model ended its turn.",
}
_SUSPICIOUS = {
    "thought_never_closed": "The turn ended with its thought still open.",
    "calls_in_open_thought": "The turn ended on complete calls inside its thought, so it made them.",
    "calls_in_closed_thought": "The thought ended on complete calls and no answer came, so it made them.",
    "closer_recovered": "A closer was missing, and what came next shows where it belonged.",
    "opener_recovered": "An opener was missing or garbled, and what came next has only one reading.",
    "header_recovered": "A message's header was garbled, and is read by the words that it holds.",
    "json_recovered": "A call was written as JSON inside the markup of another syntax.",
    "arguments_unwrapped": "The arguments stood under a lone key `arguments` that the tool lacks.",
    "stray_closer": "A closer had nothing to close, so it is framing.",
    "unknown_tool": "The call names a tool that the request did not offer.",
    "tool_ruled_out": "The request's choice of tools rules this call out, so its markup is text.",
    "quoted_call": "A call of an offered tool stands in inline code, a fence or a blockquote, so it is text.",
    "fence_recovered": "The answer is nothing but calls in code fences, so it made them.",
    "call_cut": "The output ended inside a call, which stays unfinished.",
    "broken_arguments": "The call's arguments are not complete JSON, and nothing is repaired.",
    "unescaped_quote": "A quote stands where its string cannot end, so it is part of the string.",
    "text_in_call": "Text inside a call belongs to no argument, so it is content.",
    "value_mismatch": "The value is of no type that its schema admits, and is passed on as written.",
    "constraint_unmet": "The turn ended without the forced call or the answer that the schema asks for.",
}
RULES: dict[str, str] = _ORDINARY | _SUSPICIOUS
SUSPICIOUS: frozenset[str] = frozenset(_SUSPICIOUS)
