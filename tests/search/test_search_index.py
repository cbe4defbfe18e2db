"""The stored table is only a hint, keeps no erased word, and keeps a search cheap."""

import threading

import pytest
from search_support import analyse, everything, say, texts

import convlog
from convlog.search.hits import Judge
from convlog.stores.sqlite import SQLiteStore
from convlog_projections.search import Search
from lib.intruder import intrude, stored_table
from support.staging import queries, rows_read

SECRET = "qzxjwvk"  # no other word starts like it, so an index that shares prefixes still holds it whole


class Plain(Search):
    """Keeps its words readable, so that a test can see where they remain."""

    concealed = False


class Newer(Plain):
    version = 3


@pytest.fixture
def filled(log):
    return fill(log)


@pytest.fixture
def plain(open_log):
    return fill(open_log(projections=[Plain]))


def fill(log):
    log.session("a", user="alice").append(say(*[f"the code is {SECRET} 龘靐"] * 40))
    log.session("b", user="bob").append(say(*(f"the code is public {n}" for n in range(40))))
    log.catch_up("search")
    return log


def test_searching_stores_no_table(log, url, cluster):
    log.session("a", user="alice").append(say(SECRET))
    assert len(log.search(SECRET) + log.search(SECRET, user="alice")) == 2
    assert [status.name for status in log.status() if status.lag is not None] == []
    assert SECRET.encode() not in everything(url, cluster)


def test_search_works_without_its_plug_in(open_log, monkeypatch):
    monkeypatch.setattr("convlog.projecting.plugins._entry_points", lambda group: [])
    log = open_log()
    log.session("a").append(say("pears"))
    assert (log.projections, texts(log.search("pear"))) == ([], ["pears"])


def test_the_log_beyond_the_index_is_searched_too(filled):
    filled.session("a").append(say("late walnut"))
    filled.session("a").fork(at=3, id="c").append(say("later walnut"))
    filled.remember("alice", {"nut": "walnut"})
    for user in (None, "alice"):
        assert texts(filled.search("walnut", user=user)) == ["later walnut", "late walnut"]


def test_a_redacted_session_is_searched_before_and_after_its_rows_are_derived_again(filled):
    filled.redact(SECRET, user="alice")
    for _ in range(2):
        for user in (None, "alice"):
            assert filled.search(SECRET, user=user) == []
            assert texts(filled.search("龘靐", user=user, limit=99)) == ["the code is [redacted] 龘靐"] * 40
        filled.catch_up("search")


@pytest.mark.parametrize("remove", [lambda log: log.erase(user="alice"), lambda log: log.redact(SECRET, user="alice")])
def test_removed_words_are_in_no_version_of_the_table_nor_its_index_or_statistics(
    plain, open_log, url, cluster, remove
):
    plain.for_tenant("other").session().append(say("keeps the new version waiting"))
    plain.catch_up("search", all_tenants=True)
    assert open_log(projections=[Newer]).catch_up("search").waiting_for == 1
    analyse(url)
    assert SECRET.encode() in everything(url, cluster)
    remove(plain)
    assert SECRET.encode() not in everything(url, cluster)
    assert len(plain.search("public", limit=99)) == 40
    plain.catch_up("search")
    assert SECRET.encode() not in everything(url, cluster)
    assert len(plain.search("public", limit=99)) == 40
    assert plain.rebuild("search", check=True).ok


@pytest.mark.parametrize("url", ["sqlite"], indirect=True)
def test_erasure_reaches_a_table_that_was_put_aside_and_finishes_after_an_interruption(plain, url, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr("convlog.stores.sqlite.tables.SQLiteTables.sweep", interrupt)
        patch.setattr(SQLiteStore, "scrub", interrupt)
        for work in (lambda: plain.drop_table("search"), lambda: plain.erase(user="alice")):
            with pytest.raises(KeyboardInterrupt):
                work()
    assert SECRET.encode() in everything(url, None)
    plain.erase(user="alice")
    assert SECRET.encode() not in everything(url, None)


def test_dropping_the_table_leaves_nothing_of_its_index(plain, url, cluster):
    plain.drop_table("search")
    plain.erase(user="alice")
    left = everything(url, cluster)
    assert b"public 1" not in left
    assert SECRET.encode() not in left
    with intrude(url) as sql:
        assert [name for name in sql.tables() if "words" in name] == []


def test_a_rebuild_a_new_version_and_a_vacuum_keep_the_results(filled, open_log, url):
    filled.erase(user="alice")
    expected, newer = filled.search("public code", limit=99), open_log(projections=[Newer])
    filled.rebuild("search")
    with intrude(url) as sql:
        sql.sql("VACUUM")
    assert filled.search("public code", limit=99) == newer.search("public code", limit=99) == expected
    newer.catch_up("search")
    assert filled.search("public code", limit=99) == newer.search("public code", limit=99) == expected


@pytest.mark.parametrize("url", ["sqlite"], indirect=True)
@pytest.mark.parametrize("following", [False, True])
def test_catching_up_or_following_refills_the_index_that_an_erasure_emptied(filled, url, monkeypatch, following):
    stop, tidy = threading.Event(), filled._database.store.tables.tidy
    monkeypatch.setattr(filled._database.store.tables, "tidy", lambda: tidy() or stop.set())
    monkeypatch.setattr("convlog.stores.sqlite.fulltext._STEP_ROWS", 15)
    filled.erase(user="alice")
    with intrude(url, triggers=True) as sql:
        [index] = [name for name in sql.tables() if name.endswith("_docsize")]
        assert len(sql.rows(index)) == 0
        filled.follow("search", stop=stop) if following else filled.catch_up("search")
        assert len(sql.rows(index)) == 40


def test_rows_that_the_log_does_not_bear_out_are_ignored(plain, url):
    plain.for_tenant("other").session("x", user="alice").append(say("walnut"))
    plain.catch_up("search", all_tenants=True)
    with intrude(url) as sql:
        rows = sql.rows(stored_table(url, "search"))
        ours, theirs = (next(row for row in rows if row["session"] == name) for name in "ax")
        forged = [{}, {"version": 0}, {"version": 999}, {"version": -5}, {"_stream": theirs["_stream"]}, {"_stream": 7}]
        for number, change in enumerate(forged, 1):
            row = ours | {"words": " walnut ", "_row": number} | change
            sql.insert(stored_table(url, "search"), {name: value for name, value in row.items() if name != "_id"})
    assert plain.search("walnut", role="user") == []
    assert plain.search("walnut") == plain.search("walnut", user="alice") == []


@pytest.mark.parametrize(
    "edit",
    [
        "UPDATE streams SET owner = (SELECT min(owner) FROM streams WHERE owner <> 0) WHERE type = 'session'",
        "UPDATE events SET micros = micros + 1 WHERE version = 40",
    ],
)
def test_a_changed_owner_or_event_is_an_error(filled, open_log, url, edit):
    with intrude(url) as sql:
        sql.sql(edit)
    with pytest.raises(convlog.TamperedError):
        [open_log().search("code", user=user, limit=99) for user in ("alice", "bob")]


@pytest.mark.parametrize("meanwhile", ["erase", "redact", "drop"])
def test_a_search_outlasts_a_removal_under_its_feet(filled, open_log, monkeypatch, meanwhile):
    other, best = open_log(), Judge.best
    work = {
        "erase": lambda: other.erase(user="alice"),
        "redact": lambda: other.redact(SECRET, user="alice"),
        "drop": lambda: other.drop_table("search"),
    }

    def interrupted(*arguments):
        work.pop(meanwhile, list)()
        return best(*arguments)

    monkeypatch.setattr(Judge, "best", interrupted)
    assert len(filled.search("code", limit=99)) == (40 if meanwhile == "erase" else 80)


def test_an_indexed_search_opens_only_its_hits_and_one_users_reads_only_their_rows(filled):
    for number in range(20):
        filled.session(user=f"user {number}").append(say(*["another code"] * 20))
    filled.catch_up("search")
    assert len(filled.search("code", user="bob", limit=2)) == len(filled.search(SECRET, limit=2)) == 2
    assert 40 < rows_read(filled, lambda: filled.search("code", user="bob", limit=2)) < 65
    assert rows_read(filled, lambda: filled.search(SECRET, limit=2)) < 30


def test_a_search_with_no_index_reads_many_sessions_in_a_query(log):
    for number in range(30):
        log.session(user="alice").append(say(f"walnut {number}"))
    with queries(log) as made:
        hits = log.search("walnut", limit=1) + log.search("walnut", user="alice", limit=1)
    assert texts(hits) == ["walnut 29"] * 2
    assert 0 < len(made) < 30


@pytest.mark.parametrize("version", [2, 3])
def test_a_search_with_no_index_does_not_pass_over_a_missing_event(log, open_log, url, version):
    log.session("a").append(say("one", "two", "three"))
    with intrude(url) as sql:
        sql.sql("DELETE FROM events WHERE version = ?", version)
    with pytest.raises(convlog.TamperedError, match=f"session 'a', version {version}"):
        open_log().search("absent")


def test_any_table_can_have_a_column_of_words(open_log, url):
    class Answers(convlog.Table):
        name, kinds, columns = "answers", {"message-appended"}, {"role": str, "order": convlog.Words}

        def rows(self, event):
            yield {"role": event.reading.role, "order": event.meta and event.meta["topic"]}

    log = open_log(projections=[Answers])
    log.session("a", user="alice").append(say("Done"), meta={"topic": "Refunds"})
    log.session("a").append(say("refund"))
    for _ in range(2):
        assert texts(log.search("refund", using="answers") + log.search("refund", using="answers", user="alice")) == [
            "Done",
            "Done",
        ]
        log.catch_up("answers")


def test_the_restricted_role_can_index_and_search(app_url):
    with convlog.open(app_url, key=convlog.generate_key()) as log:
        log.session("a", user="alice").append(say("pears"))
        log.catch_up("search")
        assert texts(log.search("pear") + log.search("pear", user="alice")) == ["pears"] * 2
