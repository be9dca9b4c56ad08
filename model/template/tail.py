"""Renders a prompt and finds its tail: what the template wrote after the last text that it was given."""

from thinkrelay.model.conversation import PromptError
from thinkrelay.model.template.chat_template import Template
from thinkrelay.model.template.renderer import Json
from thinkrelay.model.template.shape import IMAGE
from thinkrelay.model.tokenize.control_tokens import SENTINEL, append_mark, private_mark

TEXT_END, CONTINUE_HERE = private_mark(), private_mark()


def render_with_tail(
    template: Template,
    messages: list[Json],
    tools: list[Json] | None,
    variables: Json,
    *,
    continued: bool = False,
) -> tuple[str, str]:
    """The prompt, with its sentinels, and its tail. A continued message is part of the tail."""
    history = messages[:-1] if continued else messages
    ending = [_open_ended(messages[-1])] if continued else []

    def render(fill_blanks: bool) -> str:
        marked = _marked(history, fill_blanks) + ending
        text = template.render(marked, tools, variables, generation_prompt=not continued)
        return _cut_open(text) if continued else text

    text = marked = render(fill_blanks=False)
    if history and not _ends_in_text(history[-1]):
        marked = render(fill_blanks=True)  # A mark that stands alone might change the prompt itself.
    after_texts = marked[max(marked.rfind(TEXT_END), 0) :].removeprefix(TEXT_END)
    # In a continued message, a spelled token must not look like the real one.
    tail = after_texts.replace(SENTINEL, "\N{ZERO WIDTH SPACE}")
    return text.replace(TEXT_END, ""), tail


def _marked(messages: list[Json], fill_blanks: bool) -> list[Json]:
    """Templates reorder results and hoist system text, so all from the last assistant's turn on get a mark.

    So do all users' messages, which some templates compare with the last.
    """
    marked = list(messages)
    in_last_run = True
    for index in reversed(range(len(messages))):
        message = messages[index]
        if (in_last_run or message["role"] == "user") and (fill_blanks or _ends_in_text(message)):
            marked[index] = message | {"content": append_mark(message["content"], TEXT_END)}
        if message["role"] == "assistant":
            in_last_run = False
    return marked


def _ends_in_text(message: Json) -> bool:
    content = message["content"].rstrip()
    return bool(content) and not content.endswith(IMAGE)


def _open_ended(message: Json) -> Json:
    """A message with reasoning and no content is continued inside its thought."""
    if message["role"] != "assistant" or "tool_calls" in message:
        raise PromptError(
            "only an assistant's message without tool calls can be continued", "continue_final_message"
        )
    thoughts = [key for key in message if key not in ("role", "content", "name")]
    keys = thoughts if thoughts and not message["content"] else ["content"]
    return message | {key: f"{message[key]}{CONTINUE_HERE} " for key in keys}


def _cut_open(text: str) -> str:
    before, found, after = text.rpartition(CONTINUE_HERE)
    if not found:
        raise PromptError(
            "this model's chat template leaves out the text that is to be continued", "continue_final_message"
        )
    # If the template trimmed the space after the mark, it would have trimmed the message's own.
    return before if after.startswith(" ") else before.rstrip()
