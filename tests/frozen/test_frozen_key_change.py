"""Stores that were written by a released format go through a key change."""

from freezing import read, sources
from test_frozen_stores import thawed  # noqa: F401

import convlog
from support.samples import say


def test_a_frozen_store_goes_through_a_key_change(url, thawed):  # noqa: F811
    (old, expected), new = thawed, convlog.generate_key()
    with convlog.open(url, key=old) as log:
        log.change_key(new)
    with convlog.open(url, key=new) as log:
        found = read(log)
        assert found["actions"].pop()[0] == "change-key" and found == expected["read"]
        assert log.authenticate(expected["token"]).name == "bot" and log.reapply(expected["receipt"]).events == 0
        assert [each.status for each in log.import_conversations(sources())] == ["unchanged", "unchanged", "erased"]
        assert not any(map(log.session("chat").claim, ["approval", "card 4111 1111", "in an erased fork"]))
        log.session("chat").append(say("Still there?"))
        assert log.verify(checkpoint=expected["checkpoint"], public_key=expected["public_key"]).problems == []
        assert log.for_tenant("gone").verify().problems == []
