import pytest
from table_support import Said, Shouted, following, level, sql, status, stored, tables, talk

import convlog
from lib.intruder import contents, intrude


def places(report):
    return [(found.session, found.version, found.problem) for found in report.differences]


def test_a_check_finds_edits_changes_nothing_and_a_rebuild_mends_them(log, url):
    texts = talk(log, 12)
    log.catch_up("said")
    sql(url, "UPDATE {} SET text = 'edited' WHERE version = 2")
    sql(url, "DELETE FROM {} WHERE version = 7")
    sql(url, "UPDATE {} SET _position = 999 WHERE version = 12")
    before = contents(url), stored(url), status(log)
    assert places(log.rebuild("said", check=True)) == [
        ("chat", 2, "its rows differ"),
        ("chat", 7, "its rows are missing"),
        ("chat", 12, "its rows are missing"),
        ("chat", 12, "no event gives these rows"),
    ]
    assert (contents(url), stored(url), status(log)) == before
    log.rebuild("said")
    assert stored(url) == texts
    assert log.rebuild("said", check=True).ok


def test_lag_is_not_a_difference_even_behind_a_redaction(log, url):
    talk(log, 7, user="alice")
    talk(log, 2, "other")
    log.catch_up("said")
    talk(log, 2, "later")
    log.redact("chat 3", user="alice")
    assert log.rebuild("said", check=True).ok
    sql(url, "DELETE FROM {} WHERE session = 'other' AND version = 1")
    assert places(log.rebuild("said", check=True)) == [("other", 1, "its rows are missing")]


def test_a_check_counts_every_difference_and_lists_the_first_hundred(log, url):
    talk(log, 120)
    log.catch_up("said")
    sql(url, "DELETE FROM {}")
    report = log.rebuild("said", check=True)
    assert (report.differing, len(report.differences)) == (120, 100)


def test_a_check_by_newer_code_says_so_and_builds_nothing(log, open_log, url):
    talk(log, 2)
    log.catch_up("said")
    [difference] = open_log(projections=[Shouted]).rebuild("said", check=True).differences
    assert "version 1" in difference.problem
    assert tables(url) == ["said"]


@pytest.mark.parametrize("mend", ["catch_up", "rebuild"])
def test_a_table_dropped_by_hand_is_reported_and_built_again(log, url, mend):
    texts = talk(log, 7)
    log.catch_up("said")
    sql(url, "DROP TABLE {}")
    assert "dropped" in status(log).error
    assert not log.rebuild("said", check=True).ok
    getattr(log, mend)("said")
    assert (stored(url), status(log).error) == (texts, None)


def test_a_running_follower_builds_a_dropped_table_again(log, url):
    texts = talk(log, 7)
    with following(log):
        level(log)
        sql(url, "DROP TABLE {}")
        texts += talk(log, 2, "later")
        level(log)
    assert stored(url) == texts


def test_a_rebuild_mends_a_cursor_that_was_wound_back(log, url):
    texts = talk(log, 12)
    log.catch_up("said")
    sql(url, "UPDATE cursors SET position = 4")
    assert not log.rebuild("said", check=True).ok
    log.rebuild("said")
    assert stored(url) == texts


def test_a_rebuild_under_the_same_version_never_leaves_the_table_short(log, open_log, url):
    class Fixed(Said):
        def rows(self, event):
            yield {"text": "fixed"}

    talk(log, 12)
    log.catch_up("said")
    sizes = set()
    open_log(projections=[Fixed]).rebuild("said", progress=lambda _: sizes.add(len(stored(url))))
    assert (sizes, stored(url)) == ({12}, ["fixed"] * 12)


def test_a_check_of_a_fold_finds_snapshots_that_other_code_made(open_log, url):
    def counter(step):
        members = {"name": "count", "initial": lambda _: 0, "apply": lambda _, state, event: state + step}
        return open_log(projections=[type("Count", (convlog.Fold,), members)])

    faulty, right = counter(2), counter(1)
    talk(faulty, 60)
    faulty.rebuild("count")
    before = contents(url)
    assert {found.session for found in right.rebuild("count", check=True).differences} == {"chat"}
    assert contents(url) == before
    right.rebuild("count")
    assert right.rebuild("count", check=True).ok
    with intrude(url) as intruder:
        intruder.sql("UPDATE snapshots SET sealed = ?", b"x" * 40)
    assert not right.rebuild("count", check=True).ok
