import random
from array import array

from thinkrelay.relay.prefix_cache import BLOCK_TOKENS, MOST_BYTES, PrefixCache, blocks_of


def blocks(*numbers):
    return array("I", numbers).tobytes()


def prefixes(prompt):
    return {prompt[:end] for end in range(4, len(prompt) + 1, 4)}


def test_it_agrees_with_a_set_of_all_prefixes():
    dice, cache, sent = random.Random(1), PrefixCache(), [b""]
    cache.capacity = 900 * BLOCK_TOKENS
    for _ in range(300):
        base = dice.choice(sent)
        kept = dice.choice([len(base), 4 * dice.randint(0, len(base) // 4)])
        # Checksums that differ in any one byte must count as different.
        prompt = base[:kept] + blocks(*(1 << 8 * dice.randrange(4) for _ in range(dice.randint(1, 60))))
        known = set().union(*map(prefixes, cache))
        assert cache.tokens == len(known) * BLOCK_TOKENS <= cache.capacity
        assert cache.add(prompt) == len(prefixes(prompt) & known) * BLOCK_TOKENS
        sent.append(prompt)


def test_what_was_used_longest_ago_goes_first_but_not_a_prefix_that_others_share():
    cache, (one, two, three) = PrefixCache(), (blocks(0, n, n, n) for n in (1, 2, 3))
    cache.capacity = 7 * BLOCK_TOKENS
    for prompt in (one, two, one, three):
        cache.add(prompt)
    assert [cache.cached_tokens(prompt) // BLOCK_TOKENS for prompt in (one, two, three)] == [4, 1, 4]


def test_a_smaller_capacity_counts_from_the_next_prompt_even_if_that_is_known():
    cache, one, two = PrefixCache(), blocks(1, 1), blocks(2, 2)
    cache.add(one), cache.add(two)
    cache.capacity = 2 * BLOCK_TOKENS
    assert cache.add(two) == 2 * BLOCK_TOKENS and list(cache) == [two]


def test_memory_is_bounded_though_long_prompts_share_nearly_everything():
    cache, document = PrefixCache(), blocks(*range(780))
    for question in range(500):
        cache.add(document + blocks(question, question))
    assert MOST_BYTES / 2 < sum(map(len, cache)) < MOST_BYTES


def test_a_conversation_keeps_one_entry():
    cache = PrefixCache()
    for turn in range(1, 50):
        cache.add(blocks(*range(3 * turn), 999))  # The template rewrites the end of each turn.
    assert len(list(cache)) == 1


def test_a_salt_parts_every_block():
    cache, ids = PrefixCache(), array("I", range(1000))
    cache.add(blocks_of(ids, 1))
    assert [cache.cached_tokens(blocks_of(ids, salt)) for salt in (1, 2)] == [7 * BLOCK_TOKENS, 0]
