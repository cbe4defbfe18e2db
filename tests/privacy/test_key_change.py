"""A key change keeps all that worked before it, and the processes that have the new key carry on."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from threading import Barrier

import pytest
from restoring import copy_of

import convlog
from convlog import Conversation
from lib.intruder import contents, intrude
from support.samples import read_everything, say, texts, use_everything
from support.staging import before_visit

OLD, NEW, NEWER = "11" * 32, "22" * 32, "33" * 32


def change(url, old, new):
    with convlog.open(url, key=old) as owner:
        owner._database.store.scrub = lambda: True
        owner.change_key(new)


def statuses(log, *ids):
    return [each.status for each in log.import_conversations([Conversation([say("hello")], id=id) for id in ids])]


def test_all_that_was_stored_holds_through_several_changes(log, open_log, tmp_path):
    use_everything(log)
    signer, token, fingerprint = convlog.generate_signing_key(), log.create_token("bot"), log.fingerprint(b"x")
    chat, checkpoints, written = log.session("chat"), [], {}
    log.for_tenant("gone").session("chat").append(say("hello"))
    log.for_tenant("gone").erase(tenant="gone")
    for era, new in enumerate([OLD, OLD, NEWER]):
        written[era] = chat.append(say(f"card 411{era}"), idempotency_key=f"key {era}")
        chat.emit("shop.cart", {"era": era}, key=f"cart {era}")
        chat.request_approval("refund", {}, id=f"refund {era}")
        chat.remember({"era": era})
        chat.fork(id=f"fork {era}").remember({f"lost {era}": 1})
        log.session(f"fork {era}").claim(f"claim {era}")
        log.erase(session=f"fork {era}")
        log.redact(f"411{era}", user="alice")
        log.session(f"deleted {era}", user="alice").append(say("hello"))
        log.session(f"deleted {era}").delete()
        assert statuses(log, f"kept {era}", f"erased {era}", None)[:2] == ["added", "added"]
        log.erase(session=f"erased {era}")
        checkpoints.append(log.checkpoint(signer.private))
        before = read_everything(log)
        log.change_key(new)
    log.copy_to(copy := f"sqlite:///{tmp_path}/copy.db", key=OLD)
    receipt = log.receipt()
    with convlog.open(copy, key=OLD) as copied:
        for reader in (open_log(key=NEWER), copied):
            assert read_everything(reader) == before
            chat = reader.session("chat")
            for era, version in written.items():
                assert chat.append(say(f"card 411{era}"), idempotency_key=f"key {era}") == version
                assert chat.latest("shop.cart", key=f"cart {era}").data == {"era": era}
                assert not chat.claim(f"claim {era}")
                assert chat.approve(f"refund {era}", actor="boss")
                assert statuses(reader, f"kept {era}", f"erased {era}", None) == ["unchanged", "erased", "unchanged"]
            assert (reader.authenticate(token).name, reader.fingerprint(b"x")) == ("bot", fingerprint)
            assert reader.reapply(receipt).events == 0
            reader.checkpoint(signer.private, previous=checkpoints[0])
            assert reader.erase(user="alice").sessions
            assert reader.verify(checkpoint=checkpoints[1], public_key=signer.public).problems == []
    gone = open_log(key=NEWER, tenant="gone").verify()
    assert gone.ok and gone.events


WRITES = {
    "an append": lambda log, chat: chat.append(say("late")),
    "a new handle": lambda log, chat: log.session("chat").append(say("late"), idempotency_key="late"),
    "a new session": lambda log, chat: log.session().append(say("late")),
    "a new user": lambda log, chat: log.session(user="bob").append(say("late")),
    "a fork": lambda log, chat: chat.fork(at=1),
    "a fact": lambda log, chat: log.remember("alice", {"plan": "paid"}),
    "a token": lambda log, chat: log.create_token("late"),
    "an import": lambda log, chat: statuses(log, "late"),
    "a deletion": lambda log, chat: chat.delete(),
    "a new tenant": lambda log, chat: log.for_tenant("late").session().append(say("late")),
}


def warm(log):
    chat = log.session("chat", user="alice")
    chat.append(say("hello"))
    chat.remember({"plan": "free"})
    return chat


@pytest.mark.parametrize("old", [None, OLD], ids=["first key", "next key"])
def test_a_warm_process_needs_the_new_key_for_each_write(url, old, request):
    restricted = url if url.startswith("sqlite") else request.getfixturevalue("app_url")
    with ExitStack() as logs:
        stale = [logs.enter_context(convlog.open(restricted, key=old, pool_size=1)) for _ in WRITES]
        chats = [warm(log) for log in stale]
        for chat in chats:
            chat.memory()  # brings each cache up to date
        change(url, old, NEW)
        before = contents(url)
        for write, log, chat in zip(WRITES.values(), stale, chats, strict=True):
            with pytest.raises(convlog.WrongKeyError, match="key was changed"):
                write(log, chat)
        with pytest.raises(convlog.WrongKeyError, match="key was changed"):
            stale[0].session("another").window()
        assert contents(url) == before


def test_a_process_with_both_keys_carries_on_whichever_write_comes_first(url, request):
    restricted = url if url.startswith("sqlite") else request.getfixturevalue("app_url")
    with convlog.open(restricted, key=OLD) as log:
        warm(log)
    with convlog.open(restricted, key=[OLD, NEW]) as log:
        for write in WRITES.values():
            chat = warm(log)
            change(url, [OLD, NEW], NEW)
            write(log, chat)
        assert log.verify().problems == log.for_tenant("late").verify().problems == []
    with convlog.open(url, key=NEW) as log:
        assert log.verify().problems == [] and log.tenants() == ["default", "late"]


READS = {
    "a window": lambda log: log.session("fork").window(),
    "facts": lambda log: log.memory("alice"),
    "a listing": lambda log: [info.id for info in log.sessions()],
    "approvals": lambda log: [each.id for each in log.session("fork").approvals()],
    "a repeat": lambda log: log.session("chat").append(say("once"), idempotency_key="once"),
    "verify": lambda log: log.verify().problems,
}


@pytest.mark.parametrize("read", READS.values(), ids=READS)
def test_a_change_between_any_two_queries_of_a_read_does_not_alter_it(sqlite_url, read):
    with convlog.open(sqlite_url, key=[OLD, NEW]) as log:
        chat = warm(log)
        chat.append([say("card 4111")] * 20)
        chat.append(say("once"), idempotency_key="once")
        chat.remember({f"fact {number}": number for number in range(20)})
        chat.request_approval("refund", {})
        chat.fork(id="fork")
        log.session("gone", user="alice").remember({"lost": 1})
        log.erase(session="gone")
        log.redact("4111", user="alice")
        expected, number, ran = read(log), 0, True
        while ran:
            log._database.cache.clear()
            with before_visit(log, number, lambda: change(sqlite_url, [OLD, NEW], NEW)) as ran:
                assert read(log) == expected
            read(log)  # which stores snapshots again
            number += 1 + number // 8  # `verify` makes dozens of queries


def test_writers_lose_nothing_while_the_key_changes_under_them(url, monkeypatch):
    warm(first := convlog.open(url))
    first.close()
    monkeypatch.setenv("CONVLOG_KEY", f"none, {OLD},{NEW}")
    rounds, barrier = 4, Barrier(4, timeout=30)

    def write(name):
        with convlog.open(url) as log:
            for number in range(rounds * 4):
                if number % 4 == 0:
                    barrier.wait()
                log.session("chat").append(say(f"{name} {number}"), idempotency_key=f"{name} {number}")
                log.session(f"{name} {number}", user=name).remember({"number": number})

    with ThreadPoolExecutor() as threads:
        writers = [threads.submit(write, name) for name in "abc"]
        for new in [OLD, NEW] * (rounds // 2):
            barrier.wait()
            change(url, None, new)
        for writer in writers:
            writer.result()
    with convlog.open(url, key=NEW) as log:
        written = [f"{name} {number}" for name in "abc" for number in range(rounds * 4)]
        assert sorted(texts(log.session("chat"))[1:]) == sorted(written)
        assert (len(list(log.sessions())), log.verify().problems) == (len(written) + 1, [])


@pytest.mark.parametrize("changed_first", [False, True], ids=["as restored", "with its key changed"])
def test_later_receipts_work_on_a_backup_from_before_the_change(sqlite_url, request, changed_first):
    with convlog.open(sqlite_url, key=OLD) as log:
        warm(log).append(say("card 4111"))
        log.session("bob's", user="bob").append(say("hello"))
        backup = copy_of(sqlite_url, request)
        (newer := log.for_tenant("newer")).session("chat").append(say("hello"))
        newer.erase(session="chat")
        early = newer.receipt()
        log.change_key(NEW)
        log.redact("4111", user="alice")
        log.erase(user="bob")
        for tenant in (log, log.for_tenant("newest")):
            statuses(tenant, "imported")
            tenant.erase(session="imported")
        receipts = {"default": log.receipt(), "newer": early, "newest": log.for_tenant("newest").receipt()}
    with convlog.open(backup, key=OLD) as restored, pytest.raises(convlog.InvalidInputError, match="key that the"):
        restored.reapply(receipts["default"])
    with convlog.open(backup, key=[OLD, NEW]) as restored:
        if changed_first:
            restored.change_key(NEWER)
        for name, receipt in receipts.items():
            restored.for_tenant(name).reapply(receipt)
    with convlog.open(backup, key=NEWER if changed_first else OLD) as restored:
        assert [texts(restored.session(info.id)) for info in restored.sessions()] == [["hello", "card [redacted]"]]
        assert statuses(restored, "imported") == statuses(restored.for_tenant("newest"), "imported") == ["erased"]
        assert [restored.for_tenant(name).verify().problems for name in receipts] == [[], [], []]


@pytest.mark.parametrize("url", ["sqlite"], indirect=True)
def test_a_damaged_record_stops_the_change_and_nothing_is_changed(log, url):
    warm(log)
    with intrude(url) as intruder:
        intruder.update("names", intruder.rows("names")[-1], sealed=b"junk")
    before = contents(url)
    with pytest.raises(convlog.TamperedError, match="key was not changed"):
        log.change_key(NEW)
    assert contents(url) == before


@pytest.mark.parametrize("key", [[], [None], "none", f"{OLD},", [OLD, "hunter2"]])
def test_a_list_of_keys_needs_real_keys(sqlite_url, key):
    with pytest.raises(convlog.InvalidInputError, match="convlog keygen"):
        convlog.open(sqlite_url, key=key)
