"""Folds away the differences that search ignores, and finds a folded text's places again in the original."""

import re
import unicodedata
from bisect import bisect_left, bisect_right
from itertools import accumulate, chain, pairwise

Span = tuple[int, int]

_ACCENTS = "\u0300-\u036f\u0591-\u05bd\u05bf\u05c1\u05c2\u05c7\u0640\u064b-\u065f\u0670"  # also Hebrew's and Arabic's
IGNORED = f"[{_ACCENTS}\u00ad\u200b-\u200d]"  # with the soft hyphen and the invisible joiners
_IGNORED = re.compile(IGNORED)
_PLAIN, _RESIZED, _JOINING = ".", "r", "j"  # what folding does to a character
_CLUSTER = re.compile(f".{_JOINING}+|[{_RESIZED}{_JOINING}]")


def folded(text: str, ignored: re.Pattern[str] = _IGNORED) -> str:
    """The text in lower case, without accents or differences of width."""
    if text.isascii():
        return text.lower()
    decomposed = unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", text).casefold())
    return unicodedata.normalize("NFKC", ignored.sub("", decomposed))


class Aligned:
    """A folded text that knows where its characters came from.

    The original is cut into pieces of two kinds, in turn: a stretch that folds character for character, and a cluster
    that does not, such as a ligature or a letter with its marks.
    """

    def __init__(self, original: str) -> None:
        kinds = {} if original.isascii() else {ord(character): _kind(character) for character in set(original)}
        clusters = _CLUSTER.finditer(original.translate(kinds)) if {*kinds.values()} - {_PLAIN} else ()
        self._starts = [0, *chain.from_iterable(cluster.span() for cluster in clusters), len(original)]
        pieces = [folded(original[start:end]) for start, end in pairwise(self._starts)]
        self._folded_starts = [0, *accumulate(map(len, pieces))]
        self.text = "".join(pieces)

    def original(self, span: Span) -> Span:
        """The characters of the original that a span of `text` came from. It covers a cluster whole."""
        (start, end), starts, places = span, self._starts, self._folded_starts
        first, last = bisect_right(places, start) - 1, bisect_left(places, end) - 1
        return (
            starts[first] if first % 2 else starts[first] + start - places[first],
            starts[last + 1] if last % 2 else starts[last] + end - places[last],
        )


def _kind(character: str) -> str:
    """Marks, and Korean's separate vowels and finals, may merge with the character before them."""
    first, size = unicodedata.normalize("NFKD", character)[0], len(folded(character))
    if not size or unicodedata.category(first).startswith("M") or "\u1160" <= first <= "\u11ff":
        return _JOINING
    return _PLAIN if size == 1 else _RESIZED
