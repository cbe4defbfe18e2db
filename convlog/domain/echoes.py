"""Recognises an append that repeats the turn which a recorded call has just written.

Only a reply can be an echo. A user's message alone is always new: to drop a real "yes" is worse than to double it.
"""

from collections.abc import Collection, Sequence
from itertools import takewhile
from typing import NamedTuple

from convlog.domain.likeness import Gist
from convlog.domain.overlap import Line


class Echo(NamedTuple):
    repeats: int  # how many of the given messages, from the first, the transcript already has
    span: int  # how many of its newest lines they cover
    whole: bool  # False if they are only some items of the reply, and so cannot stand in for those lines


def find(lines: Sequence[Line], given: Sequence[Line], answered: Collection[str]) -> Echo:
    """`lines` are the transcript, newest first, from the last item of a recorded reply.

    Once tools have `answered` some of its calls, only the others can be an echo.
    """
    items, gists = reply(lines), [line.gist for line in given]
    if answered:
        first = _call_ids([line for line in given if not line.gist.minor][:1])
        if not first or not first <= _call_ids(items).difference(answered):
            return Echo(0, 0, whole=False)
    elif echo := _of_turn([line.gist for line in lines], gists):
        twin = _call_ids(given[: echo.repeats]) & _call_ids(items[echo.span :])  # an earlier call that looks the same
        if not twin:
            return echo
    return Echo(len(list(takewhile({line.gist for line in items}.__contains__, gists))), len(items), whole=False)


def reply(lines: Sequence[Line]) -> list[Line]:
    """The newest lines that came from one call."""
    return list(takewhile(lambda line: line.event.call == lines[0].event.call, lines))


def _call_ids(lines: Sequence[Line]) -> set[str]:
    return {call.id for line in lines for call in line.event.reading.calls}


def _of_turn(held: Sequence[Gist], given: Sequence[Gist]) -> Echo | None:
    """The longest start of `given` that ends the transcript. Minor messages may be missing on either side."""
    held_places, given_places = _major(held), _major(given)
    if not held_places or not held[held_places[0]].is_reply:
        return None
    ending, start = [held[place] for place in held_places], [given[place] for place in given_places]
    for count in range(min(len(ending), len(start)), 0, -1):
        if ending[count - 1] == start[0] and ending[:count] == start[:count][::-1]:
            span = held_places[count - 1] + 1
            for leading in reversed(given[: given_places[0]]):  # such as the reply's reasoning
                if span < len(held) and held[span] == leading:
                    span += 1
            return Echo(given_places[count - 1] + 1, span, whole=True)
    return None


def _major(gists: Sequence[Gist]) -> list[int]:
    return [place for place, gist in enumerate(gists) if not gist.minor]
