"""A custom tool's input, taken out of the arguments `{"input": "..."}` as the model writes them."""

import json
import re

from thinkrelay.router.api.responses.tools import CUSTOM_ARGUMENT

_OPENING = re.compile(rf'\s*\{{\s*"{CUSTOM_ARGUMENT}"\s*:\s*"')
_LONGEST_OPENING = 256
_HEX, _HIGH = "[0-9a-fA-F]", "[dD][89abAB]"
_UNTIL_QUOTE = re.compile(r'(?:[^"\\]+|\\.)*+', re.DOTALL)
_ESCAPE = re.compile(
    # An escape that the text ends in, or half a surrogate pair, waits for its rest.
    rf"(?P<unfinished>(?:\\u{_HIGH}{_HEX}{{2}})?(?:\\(?:u{_HEX}{{0,3}})?)?\Z)"
    rf'|\\u{_HIGH}{_HEX}{{2}}\\u[dD][c-fC-F]{_HEX}{{2}}|\\u(?!{_HIGH}|[dD][c-fC-F]){_HEX}{{4}}|\\["\\/bfnrt]'
)


class CustomInput:
    """What is no valid escape stays as it was written."""

    def __init__(self) -> None:
        self._before: list[str] | None = []  # Arguments gather here until the string opens.
        self._length = 0
        self._unfinished = ""
        self._after: list[str] | None = None  # What follows the string gathers here, once that has closed.

    @property
    def intact(self) -> bool:
        """Whether the input is all that the model wrote, though the arguments around it are not JSON."""
        if self._before is not None:
            return True
        return self._after is not None and not "".join(self._after).strip("} \t\r\n")

    def feed(self, arguments: str) -> str:
        if self._after is not None:
            self._after.append(arguments)
            return ""
        if self._before is None:
            return self._unescape(self._unfinished + arguments)
        self._before.append(arguments)
        in_reach, self._length = self._length < _LONGEST_OPENING, self._length + len(arguments)
        if in_reach and (opening := _OPENING.match(written := "".join(self._before))):
            self._before = None
            return self._unescape(written[opening.end() :])
        return ""

    def finish(self) -> str:
        """Arguments of another shape give their one string if that is all they hold, or else themselves."""
        if self._before is None:
            return self._unfinished
        written = "".join(self._before)
        try:
            arguments = json.loads(written)
            if isinstance(arguments, dict):
                values = [arguments[CUSTOM_ARGUMENT]] if CUSTOM_ARGUMENT in arguments else arguments.values()
                (arguments,) = values
            return arguments.encode().decode() if isinstance(arguments, str) else written
        except (ValueError, RecursionError):
            return written

    def _unescape(self, text: str) -> str:
        self._unfinished = ""
        if "\\" not in text and '"' not in text:
            return text
        inside = _UNTIL_QUOTE.match(text)
        if inside and text.startswith('"', inside.end()):
            text, self._after = inside[0], [text[inside.end() + 1 :]]
        return _ESCAPE.sub(self._character, text)

    def _character(self, escape: re.Match[str]) -> str:
        if escape["unfinished"] is None:
            return str(json.loads(f'"{escape[0]}"'))
        self._unfinished += escape[0]
        return ""
