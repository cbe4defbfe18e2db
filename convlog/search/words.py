"""Splits text into the terms that search compares. It is done here alone, so that every store agrees."""

import json
import re
from collections.abc import Callable, Collection, Iterator
from functools import cache
from itertools import chain
from operator import add

from convlog.domain import dialects, values
from convlog.projecting.columns import IndexedText
from convlog.search import stemming
from convlog.search.folding import IGNORED, Span, folded

MAX_QUERY_TERMS = 60  # each has a bit in a 64-bit integer
_MAX_WORD = 64  # characters; a longer one becomes several
_WORDS_REMEMBERED = 2**16

_UNSPACED = (  # scripts in which spaces do not mark words
    "\u0e01-\u0e3a\u0e40-\u0e4e\u0e81-\u0ecd\u1000-\u103f\u1780-\u17d3"  # Thai, Lao, Burmese and Khmer
    "\u3005-\u3007\u3041-\u3096\u30a1-\u30fa\u30fc\uac00-\ud7a3"  # Japanese and Korean
    "\u3400-\u9fff\U00020000-\U0003ffff"  # Chinese
)
_INDIC = "\u0900-\u0963\u0966-\u0df3"  # their vowels are marks, which `\w` leaves out
_POSSESSIVE = r"['’]s\b"
_RUN = re.compile(f"[{_UNSPACED}]+")
_WORD = re.compile(rf"[\w{_INDIC}]{{1,{_MAX_WORD}}}")
_LETTER = rf"(?:[^\W_{_UNSPACED}]|[{_INDIC}])"  # of a script in which spaces mark words
_TOKEN = re.compile(rf"{_POSSESSIVE}|(?P<word>{_LETTER}{{1,{_MAX_WORD}}})|(?P<run>[{_UNSPACED}]+)")
_PART = re.compile(r".{1,2000}\S*", re.DOTALL)  # whole words, which a glance may show to hold no match
_IN_WORD = re.compile(f"(?<={_LETTER}){_LETTER}+")  # the rest of a word, from inside it
_PUNCTUATION_TO_SPACES = bytes(byte if byte > 127 or chr(byte).isalnum() else 32 for byte in range(256))
_STRETCH_BYTES = 2**16
_STRETCH = re.compile(rb".{1,%d}[^ ]*" % _STRETCH_BYTES, re.DOTALL)  # whole words, few enough to list
_IGNORED = re.compile(f"{IGNORED}|{_POSSESSIVE}")
_STRAY_BACKSLASH = re.compile(r'\\(?!u[0-9a-fA-F]{4}|[nrtbf"/])')
_COMMON = (
    "a about am an and any are as at be been but by can could d did didn do does doesn don for from had has have he "
    "her him his how i if in is it its ll m me my of on or our re s she should so some t that the their them then "
    "there they this to us ve was we were what when where which who whom whose why will with would you your "
    "什么 怎么 哪些 哪个 哪里 我们 你们 他们 这个 那个 一个 一些 我的 你的 他的 她的 它的 是什"
)


def message_text(message: dialects.Message) -> str:
    """What search reads of a message: its tools' results, its text, and the name and arguments of each call."""
    if len(message) == 2 and "role" in message and isinstance(content := message.get("content"), str):
        return _unescaped(content)  # as every dialect reads it, in a tenth of the time
    reading = dialects.read(message)
    outputs = [result.output for result in reading.results]
    if not (outputs or reading.calls):
        return _unescaped(reading.text)
    said = "" if reading.text == "\n".join(outputs) else reading.text  # results alone are also given as the text
    parts = [*outputs, said, *(part for call in reading.calls for part in (call.name, call.arguments))]
    return "\n".join(map(_unescaped, filter(None, parts)))


def indexed(text: str) -> str:
    """A text's distinct terms, each with a space on either side."""
    return _indexed(_folded(text))


class Words(IndexedText):
    """As the type of a table's column, it takes text and keeps its search terms, with a full-text index."""

    terms = indexed

    @staticmethod
    def hasher(hash: Callable[[str], str]) -> Callable[[str], set[str]]:
        stem = stemming.stemmer()
        of_word, of_term = _Remembered(lambda word: hash(stem(word))).__getitem__, _Remembered(hash).__getitem__

        def hashes(text: str) -> set[str]:
            words, unspaced = _split(_folded(text))
            return {*map(of_word, words), *map(of_term, unspaced)}

        return hashes


class _Remembered(dict[str, str]):
    """A function's results. It starts afresh when it is full, since an LRU's bookkeeping would slow every look-up."""

    def __init__(self, function: Callable[[str], str]) -> None:
        self._function = function

    def __missing__(self, key: str) -> str:
        if len(self) >= _WORDS_REMEMBERED:
            self.clear()
        self[key] = value = self._function(key)
        return value


class Query:
    """The terms of a query. A set of them is a bit mask, with a bit for each of `terms`."""

    def __init__(self, text: str, *, partial: bool = True) -> None:
        """Without `partial`, a match needs every term however long the query is."""
        text = _folded(text)
        runs, spaced = _RUN.findall(text), _RUN.sub(" ", text)
        terms = _stems(spaced) + [term for run in runs for term in (_pairs(run) if len(run) > 1 else run)]
        self.terms = list(dict.fromkeys(terms))[:MAX_QUERY_TERMS]
        self._needles = [(1 << index, f" {term} ") for index, term in enumerate(self.terms)]
        self._roots = [(1 << index, _root(term)) for index, term in enumerate(self.terms)]
        self.all = (1 << len(self.terms)) - 1
        words = sum(bool(_words(word)) for word in spaced.split())
        words += sum(1 if len(run) <= 3 else len(run) - 1 for run in runs)  # any pair in a long run may be a word
        uncommon = self.all & ~self.held_by(_common_terms())
        self.some = (uncommon or self.all) if partial and words > 2 else 0  # the terms that make a partial match

    def held_by(self, words: str) -> int:
        """The terms that are among some indexed words."""
        return sum([bit for bit, needle in self._needles if needle in words])

    def matches(self, mask: int) -> bool:
        """Whether these terms make a match, whole or partial."""
        return mask == self.all or bool(mask & self.some)

    def candidate(self, text: str) -> str | None:
        """A text's indexed words, or None if a glance, which costs far less, shows that it cannot match."""
        text = _folded(text)
        return _indexed(text) if self.matches(sum([bit for bit, root in self._roots if root in text])) else None

    def chosen(self, mask: int) -> list[str]:
        return [term for index, term in enumerate(self.terms) if mask >> index & 1]

    def spans(self, text: str) -> Iterator[tuple[Span, str]]:
        """Where a folded text has the terms, in order. A long query's common words are left out."""
        terms = set(self.chosen(self.some or self.all))
        roots, stems = tuple(map(_root, terms)), dict[str, str]()
        parts = (
            part.span() for part in _PART.finditer(text) if any(text.find(root, *part.span()) >= 0 for root in roots)
        )
        for token in chain.from_iterable(_TOKEN.finditer(text, *part) for part in parts):
            if word := token["word"]:
                if word.startswith(roots):
                    if word not in stems:
                        [stems[word]] = stemming.stems([word])
                    if stems[word] in terms:
                        yield token.span(), stems[word]
            elif (run := token["run"]) and any(term in run for term in terms):
                for start in range(*token.span()):
                    yield from (
                        ((start, start + len(term)), term)
                        for term in (text[start], text[start : min(start + 2, token.end())])
                        if term in terms
                    )


class Phrase:
    """Whole words in their order, with their endings and punctuation. Any white space equals any other."""

    def __init__(self, text: str) -> None:
        self.text = text
        self._pattern = re.compile(
            r"\s+".join(re.sub("['’]", "['’]", re.escape(word)) for word in folded(text).split())
        )

    def spans(self, text: str) -> Iterator[Span]:
        """Where a folded text has the phrase."""
        start = 0
        while found := self._pattern.search(text, start):
            if any(_IN_WORD.match(text, edge) for edge in found.span()):
                start = found.start() + 1
                start = rest.end() if (rest := _IN_WORD.match(text, start)) else start
            else:
                yield found.span()
                start = found.end()

    def is_in(self, text: str) -> bool:
        """Whether a folded text has the phrase."""
        return any(self.spans(text))


def _indexed(text: str) -> str:
    words, unspaced = _split(text)
    return f" {' '.join(dict.fromkeys(stemming.stems(words) + unspaced))} "


def _split(text: str) -> tuple[Collection[str], list[str]]:
    """A folded text's distinct words, which are still to be stemmed, and its terms in scripts without spaces."""
    unspaced: list[str] = []
    if not text.isascii():
        runs = dict.fromkeys(run[0] for run in _RUN.finditer(text))
        unspaced += dict.fromkeys(chain.from_iterable(chain(run, _pairs(run)) for run in runs))
        text = _RUN.sub(" ", text) if unspaced else text
    return _words(text), unspaced


def _folded(text: str) -> str:
    """Terms also leave out the possessive."""
    if text.isascii():
        return _IGNORED.sub("", text.lower()) if "'" in text else text.lower()
    return folded(text, _IGNORED)


def _stems(text: str) -> list[str]:
    return stemming.stems(_words(text))


@cache
def _common_terms() -> str:
    return f" {' '.join(_stems(_COMMON))} "


def _root(term: str) -> str:
    """What every word with this stem starts with. These are the only letters that the stemmer adds."""
    return term[0] + term[1:].rstrip("eily")


def _words(text: str) -> Collection[str]:
    """Splitting at ASCII punctuation is several times as quick as the pattern, and is mostly all that is needed."""
    spaced = text.encode().translate(_PUNCTUATION_TO_SPACES)
    if len(spaced) <= _STRETCH_BYTES:
        pieces = dict.fromkeys(spaced.decode().split())
    else:
        pieces = dict.fromkeys(chain.from_iterable(each[0].decode().split() for each in _STRETCH.finditer(spaced)))
    if text.isascii() and max(map(len, pieces), default=0) <= _MAX_WORD:
        return pieces
    return dict.fromkeys(_WORD.findall(" ".join(pieces)))


def _pairs(run: str) -> Iterator[str]:
    return map(add, run, run[1:])


def _unescaped(text: str) -> str:
    """Tools speak JSON, in which a line break sticks to the next word, and Chinese may be all escapes."""
    if "\\" not in text or not text.lstrip().startswith(("{", "[", '"')):
        return text
    text = _STRAY_BACKSLASH.sub(r"\\u005c", text.replace("\\\\", "\\u005c"))
    inside_quotes = text.replace('\\"', '"').replace('"', '\\"')  # read as one JSON string, it need not be valid JSON
    return values.mend(json.loads(f'"{inside_quotes}"', strict=False))
