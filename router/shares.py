"""Divides a limit among tenants and models, so that none of them can use it up."""

from collections import Counter
from collections.abc import Mapping

from thinkrelay.router.errors import too_many

# Among several tenants, one may hold so many times what is still free. Alone, it stops at four fifths.
SHARE = 4
# A model stops sooner, at two thirds, so that a tenant who crowds one can still reach the others.
MODEL_SHARE = 2


class Pool:
    """How much of one thing each holder has. The holders are the tenants, or the models."""

    _kind, _share = "key", SHARE

    def __init__(self, things: str, most: int, setting: str = "") -> None:
        """Refusals name the `setting`, which is a flag for the whole and a file's key for one holder."""
        self._things, self._most = things, most
        self.most_by_holder: Mapping[str, int | None] = {}
        self._own_setting, self._flag = f"its {setting}", f"the router's --{setting}"
        self.held: Counter[str] = Counter()
        self.total = 0

    def check(self, holder: str, own: int, more: int, leaving: int = 0) -> None:
        """Raise a 429 unless a request that holds `own` can have `more`, and still leave `leaving` free."""
        before, free, kind = self.held[holder], self._most - self.total - more, self._kind
        if (most := self.most_by_holder.get(holder)) and before + more > most:
            problem = f"This {kind} may have {most} {self._things} at once ({self._own_setting})."
        elif self.total > own and free < leaving:
            problem = (
                f"The router has {self.total} {self._things}, and its limit is {self._most} ({self._flag})."
            )
        elif before > own and len(self.most_by_holder) > 1 and before + more > self._share * free:
            problem = f"This {kind} has {before} {self._things}, and the rest is kept for other {kind}s"
            problem += f" (see {self._flag})."
        else:
            return
        raise too_many(problem)

    def add(self, holder: str, amount: int) -> None:
        self.held[holder] += amount
        self.total += amount


class ModelPool(Pool):
    """The holders are the models. Tenants share each model's part as they share the router."""

    _kind, _share = "model", MODEL_SHARE

    def __init__(self, things: str, most: int, setting: str) -> None:
        super().__init__(things, most, setting)
        self.has_several_tenants = False
        self._parts: Counter[tuple[str, str]] = Counter()

    def check_for(self, tenant: str, model: str, own: int, more: int) -> None:
        self.check(model, own, more)
        before = self._parts[model, tenant]
        if self.has_several_tenants and before > own and before + more > SHARE * (self._room(model) - more):
            raise too_many(
                f"This key has {before} {self._things} for this model, "
                f"whose rest is kept for other keys (see {self._flag})."
            )

    def add_for(self, tenant: str, model: str, amount: int) -> None:
        self.add(model, amount)
        self._parts[model, tenant] += amount

    def _room(self, model: str) -> float:
        """How much more `check` would let the model take."""
        held, free = self.held[model], self._most - self.total
        room = (self._share * free - held) / (self._share + 1) if len(self.most_by_holder) > 1 else free
        return min(room, (self.most_by_holder.get(model) or self._most) - held)
