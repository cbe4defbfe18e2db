"""Crashes, restored backups and key changes."""

import os
import signal
from datetime import timedelta

import pytest
from residue import analyse, recoverable, traces
from restoring import copy_of

import convlog
from convlog.privacy import erasure
from lib.intruder import contents
from support.samples import read_everything, say, use_everything
from support.workers import FORK


def killed(url, work, at, key=None, calls=1):
    """Run some work in a process that gets SIGKILL when it reaches a query, or the scrub that follows the commit."""

    def main():
        log, seen = convlog.open(url, key=key), []
        store, query_with = log._database.store, log._database.store.query_with

        def reach(name):
            seen.append(name)
            if seen.count(at) == calls:
                os.kill(os.getpid(), signal.SIGKILL)

        store.query_with = lambda name, *rest: reach(name) or query_with(name, *rest)
        store.scrub = lambda: reach("scrub")
        work(log)

    process = FORK.Process(target=main)
    process.start()
    process.join()
    assert process.exitcode == -signal.SIGKILL


@pytest.mark.parametrize("at", ["advance_epochs", "scrub"])
@pytest.mark.parametrize(
    "remove",
    [lambda log: log.erase(user="alice"), lambda log: log.redact("Be brief", user="alice")],
    ids=["erase", "redact"],
)
def test_a_removal_that_is_killed_was_not_begun_or_finishes_on_the_next_run(log, url, remove, at):
    use_everything(log)
    log.catch_up("audit")
    log.hold(user="bob")
    before = contents(url)
    killed(url, remove, at)
    assert (contents(url) == before, log.verify().ok) == (at != "scrub", True)
    remove(log)
    assert not traces(recoverable(url), "Be brief") and len(list(log.actions())) == 2


def test_expiry_that_is_killed_keeps_its_finished_batches_and_their_receipts(log, url, monkeypatch):
    monkeypatch.setattr(erasure, "BATCH", 2)
    for number in range(6):
        log.session(f"chat {number}").append(say("hello"))
    killed(url, lambda log: log.expire(timedelta(0)), "mark_erased", calls=2)
    assert (len(list(log.sessions())), log.verify().ok) == (4, True)
    assert (len(log.expire(timedelta(0)).sessions), len(log.receipt().splitlines())) == (4, 3)


@pytest.mark.parametrize(
    "saved", [str, lambda text: "\ufeff" + text.replace("\n", "\r\n\r\n")], ids=["plain", "windows"]
)
def test_receipts_erase_again_what_a_backup_brought_back_and_nothing_else(log, url, request, saved):
    use_everything(log)
    restored_url = copy_of(url, request)
    log.session("anonymous").assign("carol")  # in the backup, nothing ties it to her
    receipt = log.erase(user="carol").receipt + log.erase(session="chat").receipt + log.erase(user="bob").receipt
    assert not any(name in receipt for name in ("carol", "anonymous", "chat"))
    with convlog.open(restored_url) as restored:
        assert len(restored.reapply(log.receipt(), dry_run=True).sessions) == 5
        assert len(restored.reapply(saved(receipt)).sessions) == 5
        assert (read_everything(restored), restored.verify().ok) == (read_everything(log), True)
        restored.session("chat", user="bob").append(say("the ids are reused"))
        assert restored.reapply(receipt).events == 0


def test_a_receipt_that_is_damaged_or_anothers_erases_nothing(log, url, request):
    use_everything(log)
    use_everything(other := log.for_tenant("other"))
    restored_url = copy_of(url, request)
    good, foreign = log.erase(user="alice").receipt, other.erase(user="bob").receipt
    before = contents(restored_url)
    with convlog.open(restored_url) as restored:
        for bad in (foreign, good[:-9], "hello", "收据"):
            with pytest.raises(convlog.InvalidInputError, match="line 2 is not a receipt"):
                restored.reapply(good + bad)
        with pytest.raises(convlog.NotFoundError, match="no tenant 'typo'"):
            restored.for_tenant("typo").reapply(good)
    assert contents(restored_url) == before


@pytest.mark.parametrize("key", [None, "11" * 32], ids=["first key", "rotation"])
@pytest.mark.parametrize("at", ["share_layouts", "scrub"])
def test_exactly_one_key_opens_a_store_whose_key_change_was_killed(log, url, key, at):
    use_everything(log)
    before, new = read_everything(log), convlog.generate_key()
    killed(url, lambda log: log.change_key(new), at, key)
    right, wrong = (new, key) if at == "scrub" else (key, new)
    with pytest.raises(convlog.WrongKeyError):
        convlog.open(url, key=wrong)
    with convlog.open(url, key=right) as reopened:
        assert (read_everything(reopened), reopened.verify().ok) == (before, True)
        assert len(list(reopened.actions())) == (at == "scrub")


@pytest.mark.parametrize("key", [None, "11" * 32], ids=["first key", "rotation"])
def test_a_key_change_rewrites_no_event_and_leaves_no_old_wrapping(log, open_log, url):
    use_everything(log)
    log.for_tenant("acme").session("chat").append(say("hello"))
    running, before, new = open_log(), contents(url), convlog.generate_key()
    analyse(url)
    log.change_key(new, actor="ops")
    assert all(row in contents(url)["events"] for row in before["events"][::10])
    old, found = before["store"][0]["secret"], recoverable(url, new)
    assert old not in found and old.hex().encode() not in found
    assert [(a.action, a.actor) for a in log.for_tenant("acme").actions()] == [("change-key", "ops")]
    with pytest.raises(convlog.WrongKeyError):
        running.change_key(convlog.generate_key())
    assert log.verify().ok and log.verify().keyed and open_log(key=new).verify().ok


def test_the_restricted_role_can_hold_but_not_remove(postgres_url, app_url):
    with convlog.open(app_url) as app, convlog.open(postgres_url) as owner:
        use_everything(app)
        before = contents(postgres_url)
        for remove in (
            lambda: app.erase(user="alice"),
            lambda: app.redact("hello", user="bob"),
            lambda: app.expire(timedelta(0)),
            lambda: app.change_key(convlog.generate_key()),
        ):
            with pytest.raises(convlog.UnavailableError, match="connect as the store's owner"):
                remove()
        assert app.erase(user="alice", dry_run=True).users == ["alice"] and contents(postgres_url) == before
        app.hold(user="alice")
        with pytest.raises(convlog.HeldError):
            owner.erase(user="alice")
