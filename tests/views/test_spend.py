"""A tenant's tokens and cost, added up, and what is left of them after an erasure."""

import json
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import msgspec
import pytest

import convlog
from views.spending import answered, completion, on_sqlite

TODAY = datetime.now(UTC).date()
TUNED = "ft:gpt-4o-2024-08-06:acme:alice-smith:1"


def spend(log):
    alice, bob = log.session("a", user="alice"), log.session("b", user="bob")
    answered(alice, completion(), purpose="for alice-smith")
    answered(alice.fork(id="fork"), completion(TUNED))
    answered(alice, completion("alice-smith-local") | {"usage": None})
    answered(bob, completion())


def totals(log, by="day"):
    return [msgspec.structs.replace(each, erased=0) for each in log.usage(by)]


@on_sqlite
def test_each_call_counts_once_and_a_sum_says_what_it_lacks(log):
    assert log.usage() == []
    spend(log)
    log.session("b").delete()
    [total] = log.usage([])
    assert (total.calls, total.total, total.unreported, total.cost, total.unpriced) == (
        4,
        3300,
        1,
        Decimal("0.01225"),
        1,
    )
    assert [(each.user, each.calls) for each in log.usage("user")] == [("alice", 3), ("bob", 1)]
    assert [(each.model, each.cost) for each in log.usage("model", user="alice")] == [
        ("alice-smith-local", None),
        (TUNED, Decimal("0.00525")),
        ("gpt-4o-2024-08-06", Decimal("0.0035")),
    ]
    first, last = log.usage()[0].day, log.usage()[-1].day + timedelta(1)
    assert log.usage(since=first, until=last) == log.usage() and log.usage(since=last) == log.usage(until=first) == []
    for wrong in [{"by": "week"}, {"by": 5}, {"since": datetime.now(UTC)}]:
        with pytest.raises(convlog.InvalidInputError):
            log.usage(**wrong)


def test_erasure_and_expiry_keep_the_totals_and_name_nobody(log):
    spend(log)
    before = totals(log)
    log.erase(user="alice", dry_run=True)
    log.erase(user="alice")
    log.erase(user="alice")
    assert totals(log) == before
    assert [(each.user, each.calls, each.erased) for each in log.usage("user")] == [("bob", 1, 0), (None, 3, 3)]
    assert [each.model for each in log.usage("model")] == ["ft:gpt-4o-2024-08-06", "gpt-4o-2024-08-06", None]
    assert log.usage(user="alice") == log.usage(until=TODAY) == []
    assert b"alice" not in msgspec.json.encode([list(log.actions()), log.usage(["model", "user", "purpose"])])

    log.expire(timedelta(0))
    assert totals(log) == before and log.verify().ok


@on_sqlite
def test_reapplying_a_receipt_to_a_backup_counts_its_calls_once(log, tmp_path):
    spend(log)
    log.copy_to(copy := f"sqlite:///{tmp_path}/backup.db")
    before, receipt = totals(log), log.erase(user="alice").receipt
    with convlog.open(copy) as backup:
        for store in (log, backup, backup):
            store.reapply(receipt)
            assert totals(store) == before and sum(each.erased for each in store.usage()) == 3


@on_sqlite
@pytest.mark.parametrize("after", [1, 4])
def test_an_erasure_during_the_reading_neither_drops_nor_doubles_a_call(log, after):
    spend(log)
    before, read = totals(log), []

    def erase(done):
        read.append(done)
        if len(read) == after:
            log.erase(user="alice")

    found = log.usage(progress=erase)
    assert sum(each.erased for each in found) == 3
    assert [msgspec.structs.replace(each, erased=0) for each in found] == before


@on_sqlite
def test_a_name_that_the_operator_priced_outlives_an_erasure_unless_it_is_the_users(open_log):
    log = open_log(prices=dict.fromkeys(["house-model", "for-alice", "tuned-*"], {"input": 1, "output": 1}))  # noqa: RUF024
    for model in ("house-model", "for-alice", "tuned-smith"):
        answered(log.session("a", user="alice"), completion(model))
    log.erase(user="alice")
    assert [(each.model, each.calls) for each in log.usage("model")] == [("house-model", 1), (None, 2)]


@on_sqlite
def test_the_command_prints_sums_and_what_they_lack(cli, log):
    spend(log)
    heading, alice, _, total = cli("usage", "--by", "user", "--since", "2020-01-01").out.splitlines()
    assert heading.split() == ["USER", "CALLS", "INPUT", "CACHED", "OUTPUT", "TOTAL", "COST"]
    assert alice.split()[:7] == ["alice", "3", "2,000", "?", "200", "2,200", "$0.008750"]
    assert total.endswith("$0.012250  1 call with no price, 1 call with no count")
    assert json.loads(cli("usage", "--by", "model,user", "--user", "bob", "--json").out)[0]["cost"] == "0.0035"
    assert cli("usage", "--by", "week").code == cli("usage", "--since", "2020-01-01 09:30").code != 0


def test_an_export_of_usage_adds_up_to_the_same_after_a_deletion(log):
    spend(log)
    log.session("a").delete()
    answered(log.session("a", user="bob"), completion())
    for user in (None, "alice", "bob"):
        rows, [total] = list(log.all_rows("usage", user=user)), log.usage([], user=user)
        assert (len(rows), sum(row["cost"] or 0 for row in rows)) == (total.calls, total.cost)
    assert sorted(row["session"] for row in log.all_rows("usage", user="alice")) == ["a", "a", "fork"]
    assert list(log.all_rows("usage", since=datetime.now(UTC) + timedelta(1))) == []


@on_sqlite
def test_an_export_has_a_session_once_that_is_deleted_meanwhile(log):
    answered(chat := log.session("a"), completion())
    next(rows := log.all_rows("usage"))
    chat.delete()
    assert list(rows) == []
