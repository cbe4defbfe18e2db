import random
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from zoneinfo import ZoneInfo

import pytest
from table_support import Said, sql, status, stored, talk

import convlog
from lib.intruder import sqlite_path
from support.samples import say

MOMENT = datetime(2025, 3, 1, 9, 30, 0, 5, timezone(timedelta(hours=9)))
# A column's name and type, a value, and what SQLite holds for it.
CASES = [
    ("select", str, "退款'); --", "退款'); --"),
    ("whole", int | None, -(2**63), -(2**63)),
    ("real", float, 0.1, 0.1),
    ("flag", bool, True, 1),
    ("day", date, date(2025, 3, 1), "2025-03-01"),
    ("moment", datetime, MOMENT, "2025-03-01T00:30:00.000005+00:00"),
    ("raw", bytes, b"\0\xff", b"\0\xff"),
    ("money", Decimal, Decimal("12.3400"), "12.3400"),
    ("fields", dict[str, int], {"b": 1, "a": [None]}, '{"b":1,"a":[null]}'),
    ("items", list, [1.5, "x"], '[1.5,"x"]'),
]


def giving(columns, *rows, **members):
    return type("Given", (Said,), {"columns": columns, "rows": lambda *_: rows, **members})


def test_every_column_type_is_stored_as_itself_or_null(open_log, url):
    names, types, values, on_sqlite = zip(*CASES, strict=True)
    table = giving(dict(zip(names, types, strict=True)), dict(zip(names, values, strict=True)), {}, indexes=names[:-2])
    log = open_log(projections=[table])
    talk(log, 1)
    log.catch_up("said")
    found = [row[-len(CASES) :] for row in sql(url, "SELECT * FROM {} ORDER BY _row")]
    assert found == [on_sqlite if sqlite_path(url) else values, (None,) * len(CASES)]
    assert log.rebuild("said", check=True).ok


@pytest.mark.parametrize("server_zone", ["UTC", "Europe/Oslo"])
def test_a_check_sees_no_difference_in_a_repeated_hour_or_a_large_float(open_log, monkeypatch, server_zone):
    monkeypatch.setenv("PGTZ", server_zone)
    repeated = datetime(2025, 10, 26, 2, 30, tzinfo=ZoneInfo("Europe/Oslo"))
    rows = {"moment": repeated}, {"moment": repeated.astimezone(UTC)}, {"fields": {"large": [1e23]}}
    log = open_log(projections=[giving({"moment": datetime, "fields": dict}, *rows)])
    talk(log, 1)
    log.catch_up("said")
    assert log.rebuild("said", check=True).differences == []


def test_nul_in_text_json_and_ids_stops_no_table(open_log, url):
    class Both(Said):
        columns = {"text": str, "meta": dict}

        def rows(self, event):
            yield {"text": event.reading.text, "meta": event.meta}

    log = open_log(projections=[Both], tenant="a\0")
    log.session("b\0").append(say("c\0d"), meta={"e\0": ["f\0"]})
    log.catch_up("said")
    mark = "\0" if sqlite_path(url) else "\ufffd"
    assert sql(url, "SELECT tenant, session, text FROM {}") == [(f"a{mark}", f"b{mark}", f"c{mark}d")]
    assert log.session("b\0").view("said")[0]["text"] == "c\0d"
    assert log.rebuild("said", check=True).ok


@pytest.mark.parametrize(
    ("type", "value"),
    [
        (int, 2**63),
        (int, "1"),
        (float, float("nan")),
        (date, MOMENT),
        (datetime, datetime(2025, 1, 1)),
        (datetime, datetime.min.replace(tzinfo=MOMENT.tzinfo)),
        (Decimal, Decimal("1e200000")),
        (Decimal, Decimal("1e-20000")),
        (dict, {"when": datetime.now(UTC)}),
    ],
    ids=lambda value: value.__class__.__name__,
)
def test_a_value_that_does_not_fit_names_its_column_and_event(open_log, type, value):
    log = open_log(projections=[giving({"odd": type}, {"odd": value})])
    talk(log, 1)
    with pytest.raises(convlog.ProjectionError, match=r"session 'chat', version 1.*column 'odd'"):
        log.catch_up("said")


def test_text_too_long_for_its_index_names_its_event(open_log, url):
    log = open_log(projections=[type("Indexed", (Said,), {"indexes": [("session", "text")]})])
    chance = random.Random(0)
    log.session("chat").append(say(fits := chance.randbytes(1148).hex()), say(chance.randbytes(1149).hex()))
    with pytest.raises(convlog.ProjectionError, match=r"version 2.*2,300 bytes"):
        log.catch_up("said")
    assert stored(url, "_said_v1") == [fits]
    assert "version 2" in status(log).error


def test_long_names_count_towards_an_index(open_log):
    chance = random.Random(0)
    name = "".join(chr(chance.randrange(0x20000, 0x2A000)) for _ in range(256))
    log = open_log(projections=[type("Indexed", (Said,), {"indexes": [("tenant", "session", "text")]})], tenant=name)
    log.session(name[::-1]).append(say(chance.randbytes(500).hex()))
    with pytest.raises(convlog.ProjectionError, match=r"version 1.*2,300 bytes"):
        log.catch_up("said")


def test_a_table_at_every_limit_is_stored(open_log, url):
    names, chance = [f"{'c' * 37}{number:03}" for number in range(200)], random.Random(0)
    rows = [{name: chance.randbytes(size).hex()[1:] for name in names} for size in (12, 36)] * 30
    members = {"name": "n" * 40, "version": 2**31 - 1, "indexes": [names[:32]]}
    log = open_log(projections=[giving(dict.fromkeys(names, str), *rows, **members)])
    talk(log, 1)
    log.catch_up("n" * 40)
    assert stored(url, "n" * 40, names[-1]) == [row[names[-1]] for row in rows]


def test_rows_that_returns_a_bare_dict_is_told_to_yield_it(open_log):
    log = open_log(projections=[type("Bare", (Said,), {"rows": lambda *_: {"text": "Hi"}})])
    talk(log, 1)
    with pytest.raises(convlog.ProjectionError, match="must yield dicts"):
        log.catch_up("said")


@pytest.mark.parametrize(
    ("members", "said"),
    [
        ({"kinds": {"message_appended", "shop.sale"}}, "'message_appended'.*message-appended"),
        ({"kinds": {"erased"}}, "'erased'"),
        ({"version": 2**31}, "version"),
        ({"columns": {"xmin": float}}, "'xmin' cannot be a column"),
        ({"columns": {f"c{number}": int for number in range(201)}}, "up to 200"),
        ({"columns": {"fields": dict}, "indexes": ["fields"]}, "cannot have 'fields'"),
        *[({"indexes": odd}, "indexes") for odd in (None, "text", [()], [{"session", "text"}], [["text"] * 33])],
    ],
)
def test_a_table_that_could_never_work_is_refused_on_opening(sqlite_url, members, said):
    with pytest.raises(convlog.InvalidInputError, match=said):
        convlog.open(sqlite_url, projections=[type("Odd", (Said,), members)])


def test_a_users_fold_whose_kinds_leave_out_facts_is_refused(sqlite_url):
    members = {"name": "odd", "scope": "user", "kinds": {"message-appended"}, "initial": lambda _: 0}
    with pytest.raises(convlog.InvalidInputError, match="receives only facts"):
        convlog.open(sqlite_url, projections=[type("Odd", (convlog.Fold,), members)])
