"""Recovers an answer that is nothing but calls whose markers the model left out."""

from thinkrelay.parsers.calls.finder import CallFinder
from thinkrelay.parsers.decisions import SUSPICIOUS
from thinkrelay.parsers.events import Content

_EXPECTED_FLAWS = ("opener_recovered", "closer_recovered")


class BareCalls:
    """Holds an answer back from `finder` for as long as a trial reading finds only such calls in it."""

    def __init__(self, finder: CallFinder) -> None:
        self._finder, self.trial = finder, finder.for_trial()
        self.trial.markers_optional = True
        self._found = self.trial.out
        self._held: list[str] = []

    def feed(self, text: str) -> bool:
        """Take more text. Once it proves to be anything else, pass it all on and return False."""
        self._held.append(text)
        self.trial.feed(text)
        if not (is_bare := self._only_bare_calls()):
            self._finder.feed("".join(self._held))
        return is_bare

    def finish(self, cut: bool) -> None:
        """Pass the answer on, as calls if the model ended it there."""
        self.trial.finish(cut)
        found = self._found
        is_whole = not cut and found.complete_calls == len(found.calls) > 0
        self._finder.markers_optional = is_whole and self._only_bare_calls()
        self._finder.feed("".join(self._held))

    def _only_bare_calls(self) -> bool:
        found = self._found
        if any(isinstance(event, Content) for event in found.take()):
            return False
        flaws = found.rules & SUSPICIOUS
        return flaws.issubset(_EXPECTED_FLAWS) and ("opener_recovered" in flaws or not found.calls)
