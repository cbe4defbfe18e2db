"""Where two transcripts first differ."""

import random
from itertools import product, takewhile

import pytest

import convlog
from support.messages import assistant, numbered, user
from support.staging import rows_read


@pytest.mark.parametrize("seed", range(4))
def test_the_difference_is_the_one_that_reading_both_transcripts_finds(sqlite_url, seed):
    chance = random.Random(seed)
    with convlog.open(sqlite_url) as log:
        family = [log.session("root"), log.session("stranger")]
        for chat in family:
            chat.append([user("a")] * 6)
        for _ in range(40):
            chat, step, message = chance.choice(family), chance.randrange(9), user(chance.choice("aab"))
            places = [entry.version for entry in chat.transcript()]
            if step < 2:
                family.append(chat.fork(at=chance.randint(1, chat.version)))
            elif step < 5 and places:
                place = chance.choice(places)
                [chat.undo, lambda: chat.remove(place), lambda: chat.replace(place, message)][step - 2]()  # noqa: B023
            else:
                chat.append(message)
        views = [(past, list(past.transcript())) for past in [*family, family[0].at(7), log.session("missing")]]
        for (left, ours), (right, theirs) in product(views, repeat=2):
            shared = len(list(takewhile(bool, (a.message == b.message for a, b in zip(ours, theirs, strict=False)))))
            expected = ([None, *ours][shared], [*ours, None][shared], [*theirs, None][shared])
            assert left.difference(right) == convlog.Difference(*expected)


def test_what_both_inherit_is_not_read(log, chat):
    chat.append(numbered(1000))
    (fork := chat.fork()).undo()
    fork.append(assistant("Otherwise"))
    assert fork.difference(chat).right.version == 1000
    assert rows_read(log, lambda: fork.difference(chat)) < 100


def test_sessions_of_two_stores_inherit_nothing_from_each_other(tmp_path):
    with convlog.open(f"sqlite:///{tmp_path}/a.db") as one, convlog.open(f"sqlite:///{tmp_path}/b.db") as other:
        one.session("s").append(user("One"))
        other.session("s").append(user("Other"))
        assert not one.session("s").difference(other.session("s")).same
