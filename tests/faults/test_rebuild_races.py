import pytest

import convlog
from support.samples import say
from support.staging import every_interleaving

REMOVALS = {
    "erase a user": lambda log: log.erase(user="alice"),
    "erase a session": lambda log: log.erase(session="chat"),
    "redact": lambda log: log.redact("Zebulon", user="alice"),
}


@pytest.mark.parametrize("removal", REMOVALS)
@pytest.mark.parametrize("check", [False, True])
@pytest.mark.parametrize("fold", ["window", "memory"])
def test_a_removal_at_any_point_does_not_fail_the_rebuild_of_a_fold(sqlite_url, fold, check, removal):
    def prepare(log):
        chat = log.session("chat", user="alice")
        chat.append([say("Zebulon")] * 40)
        chat.remember({f"name {number}": "Zebulon" for number in range(40)})
        chat.fork(id="fork")
        return lambda: log.rebuild(fold, check=check)

    with convlog.open(sqlite_url) as log, convlog.open(sqlite_url) as other:
        for mine, _, outcome in every_interleaving(log, other, prepare, REMOVALS[removal]):
            assert not isinstance(outcome, Exception), repr(outcome)
            assert outcome.differences == []
            assert mine.rebuild(fold, check=True).differences == []
