"""The orders in which a grammar admits an object's keys.

No small grammar admits every order without also admitting a key twice, so there are three at most.
"""

from collections.abc import Collection, Mapping, Sequence

from thinkrelay.schema.grammar.tags import Tag, common_beginning, either, optional, sequence


def key_orders(keys: Sequence[str], required: Collection[str]) -> list[tuple[str, ...]]:
    """The keys as given, and with the optional ones after the required ones.

    There the optional keys that had to move stand either before or after those that did not.
    """
    needed = [key for key in keys if key in required]
    end = keys.index(needed[-1]) + 1 if needed else 0
    moved, last = [key for key in keys[:end] if key not in required], keys[end:]
    return list(dict.fromkeys([tuple(keys), (*needed, *moved, *last), (*needed, *last, *moved)]))


def in_key_orders(elements: Mapping[str, Tag], required: Collection[str]) -> Tag:
    """The elements in any of those orders. A tag cannot name a part, so orders share their beginnings."""

    def any_of(orders: list[tuple[str, ...]]) -> Tag:
        shared = common_beginning(orders)
        rests: dict[str, list[tuple[str, ...]]] = {}
        for order in orders:
            if rest := order[len(shared) :]:
                rests.setdefault(rest[0], []).append(rest)
        beginning = (elements[key] if key in required else optional(elements[key]) for key in shared)
        return sequence(*beginning, either(map(any_of, rests.values())) if rests else "")

    return any_of(key_orders(list(elements), required))
