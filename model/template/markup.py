"""Tells markers from prose in a rendering, by how markers are usually spelled."""

import re

# The words by which a variable, a field or a marker shows that it concerns the thought.
ABOUT_THOUGHT = re.compile(
    r"think|thought|reason|reflect|deliberat|ponder|inner|scratch|analysis|(?<![a-z])(?:cot|plan)(?![a-z])",
    re.IGNORECASE,
)
ABOUT_EFFORT = re.compile("effort|strength|(?:think|reason).*(?:level|depth)", re.IGNORECASE)
TAG = re.compile(
    r"<<[^<>\s]{1,60}>>|<[^<>\s]{1,60}>|\[\[/?\w{1,60}\]\]|\[[/|]?[A-Za-z][\w |:-]{0,60}\]"
    r"|[◁⟦⟨«【][^◁▷⟦⟧⟨⟩«»【】\s]{1,60}[▷⟧⟩»】]"
)
# How the spelling of an opener turns into that of its closer.
_EDGES = (("start", "end"), ("begin", "end"), ("open", "close"), ("prefix", "suffix"), ("start", "stop"))


def closers_of(opener: str) -> list[str]:
    """The spellings that its closer may have."""
    bracket = 1 if opener[1:2].isalnum() else 2
    closers = [
        opener[:cut] + edge + opener[cut:] for cut in (bracket, 1) for edge in ("/", "end_", "end_of_")
    ]
    for edges in _EDGES:
        for case in (str.lower, str.upper, str.title):
            if case(edges[0]) in opener:
                closers.append(opener.replace(case(edges[0]), case(edges[1])))
    if opener.startswith("<|") and not opener.endswith("|>"):
        closers.append(f"<{opener[2:-1]}|>")
    return list(dict.fromkeys(closers))


def pairs_in(text: str) -> list[tuple[str, str]]:
    """Each opener in `text` whose closer is there too, in the openers' order."""
    tags = dict.fromkeys(TAG.findall(text))
    return [(tag, closer) for tag in tags for closer in closers_of(tag) if closer in tags]


def thought_pairs_in(text: str) -> list[tuple[str, str]]:
    """Those whose own words say that they hold a thought. A closer alone implies its opener."""
    implied = " ".join(tag[0] + tag[2:] for tag in TAG.findall(text) if tag[1] == "/")
    return [pair for pair in pairs_in(f"{text} {implied}") if ABOUT_THOUGHT.search(pair[0])]


def pairs_described(text: str, words: re.Pattern[str]) -> list[tuple[str, str]]:
    """The pairs that a sentence shows just after one of `words`, as in "put your thoughts in <a></a>"."""
    found = []
    for opener, closer in pairs_in(text):
        shown = re.search(rf"([^.<>\n]{{0,30}}){re.escape(opener)}(?:[ .…]| and )*{re.escape(closer)}", text)
        if shown and words.search(shown[1]) and not re.search("(?i)tool|function", shown[0]):
            found.append((opener, closer))
    return found
