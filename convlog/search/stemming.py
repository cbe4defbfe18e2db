"""Reduces English words to their stems, by one release of the Snowball algorithm.

Stored indexes hold stems, so every process must make the same ones. PyStemmer (C) and snowballstemmer (Python) are
generated from the same source. The C one is far quicker, but has no wheel for every Python.
"""

from collections.abc import Callable, Collection
from contextlib import suppress
from functools import cache, partial
from typing import Any

_RELEASE = "3.1."  # as pinned in pyproject.toml


def stems(words: Collection[str]) -> list[str]:
    """Each call makes its own stemmer, since a stemmer cannot be shared between threads."""
    found: list[str] = _stemmer_factory()().stemWords(words)
    return found


def stemmer() -> Callable[[str], str]:
    """A function from a word to its stem, for one thread."""
    stem: Callable[[str], str] = _stemmer_factory()().stemWord
    return stem


@cache
def _stemmer_factory() -> Callable[[], Any]:
    with suppress(ImportError):
        import Stemmer  # type: ignore[import-not-found]

        if Stemmer.version().startswith(_RELEASE):  # another package may have brought another release
            return partial(Stemmer.Stemmer, "english", 0)  # with no cache, which would keep erased words
    # `snowballstemmer.stemmer` would hand back any release of PyStemmer.
    from snowballstemmer.english_stemmer import EnglishStemmer  # type: ignore[import-untyped]

    return partial(EnglishStemmer)
