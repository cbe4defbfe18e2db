"""Trees of messages, and what a newer export does to them, even after an erasure or a redaction."""

import base64
import itertools
import json
from datetime import UTC, datetime, timedelta

import pytest
from formats_support import chatgpt, file_of, node, spelled, talk
from hypothesis import given, settings
from hypothesis import strategies as st

import convlog
from convlog.formats import import_files
from lib.intruder import contents, dump, shows
from support.samples import texts


def test_edits_become_forks_that_share_what_came_before(log):
    report = import_files(log, file_of(chatgpt("abc", "abd", "aef", "aeg", "x", title="T")), user="alice")
    assert (report.messages, report.forks, texts(log.session("chat"))) == (8, 4, ["a", "b", "c"])
    assert spelled(log) == ["abc", "abd", "aef", "aeg", "x"]
    assert {info.user for info in log.sessions()} == {"alice"} and log.verify().ok


def test_a_newer_export_adds_only_its_new_messages_and_branches(log):
    import_files(log, file_of(chatgpt("ab", "ac")))
    report = import_files(log, file_of(chatgpt("ax", "abd", "ace", "acf", "y", title="Named")))
    assert (report.extended, report.messages, report.forks) == (1, 5, 3)
    assert spelled(log) == ["abd", "ace", "acf", "ax", "y"]
    assert (texts(log.session("chat")), log.session("chat").title) == (["a", "x"], "Named")


@pytest.mark.parametrize("newer", [("ax", "ab", "ac"), ("acd", "ab"), ("x", "ab", "ac"), ("ax",)], ids=str)
def test_the_main_session_follows_a_newer_export_to_another_branch_and_never_back(log, newer):
    import_files(log, file_of(chatgpt("ab", "ac")))
    (chat := log.session("chat")).reduce(through=chat.version, summary="of the old branch")
    assert import_files(log, file_of(chatgpt(*newer))).switched == 1
    assert chat.window() == chat.messages() == talk(*newer[0])["messages"]
    assert {"ab", "ac"} < set(spelled(log)) and log.verify().ok
    assert import_files(log, file_of(chatgpt("ab", "ac")), file_of(chatgpt(*newer))).unchanged == 2


def test_an_older_export_that_comes_later_does_not_move_the_main_session(log):
    for word, time in (("b", 2e9), ("c", 1e9)):
        record = chatgpt(f"a{word}")
        record["mapping"][word] = node("a", word, time=time)
        import_files(log, file_of(record))
    assert (texts(log.session("chat")), spelled(log)) == (["a", "b"], ["ab", "ac"])


def test_following_another_branch_undoes_no_redaction(log):
    import_files(log, file_of(chatgpt("ab", ["a", "card 4111"])), user="alice")
    log.redact("4111", user="alice")
    record = chatgpt(["a", "card 4111", "d"], "ab")
    assert import_files(log, file_of(record)).switched == import_files(log, file_of(record)).unchanged == 1
    assert texts(log.session("chat")) == ["a", "card [redacted]", "d"]


def test_a_redaction_that_reaches_a_messages_id_is_not_undone_by_the_next_import(log):
    record = chatgpt("ab", ["a", "x-4111-y"])
    record["mapping"]["x-4111-y"] = node("a", "4111")
    import_files(log, file_of(record), user="alice")
    log.redact("4111", user="alice")
    assert (import_files(log, file_of(record)).unchanged, spelled(log)) == (1, ["a[redacted]", "ab"])


def test_a_branch_whose_id_was_redacted_stays_out_once_it_is_set_aside_and_erased(log):
    import_files(log, file_of(chatgpt(["a", "card 4111"])), user="alice")
    log.redact("4111", user="alice")
    import_files(log, file_of(chatgpt("ax", ["a", "card 4111"])))
    log.erase(session=log.session("chat").family()[1].id)
    assert (import_files(log, file_of(chatgpt(["a", "card 4111", "z"], "ax"))).erased, spelled(log)) == (1, ["ax"])


def test_a_conversation_goes_on_after_a_redaction_inside_base64(log):
    card = base64.b64encode(b"card 4111 1111").decode()
    import_files(log, file_of(talk(card, id="chat")), user="alice")
    assert log.redact("4111", user="alice").events == 1
    report = import_files(log, file_of(talk(card, "more", id="chat")))
    assert (report.problems, report.messages) == ([], 1)


def test_a_branch_that_was_set_aside_goes_on_and_stays_out_once_erased(log):
    for paths in (["ab"], ["ax", "ab"], ["ax", "abc"]):
        import_files(log, file_of(chatgpt(*paths)))
    assert spelled(log) == ["abc", "ax"]
    log.erase(session=log.session("chat").family()[1].id)
    assert (import_files(log, file_of(chatgpt("abcd", "ax"))).erased, spelled(log)) == (1, ["ax"])


@pytest.mark.parametrize("meanwhile", [lambda chat: chat.append(talk("!")["messages"]), lambda chat: chat.undo()])
def test_a_session_that_went_its_own_way_gets_the_new_messages_as_a_fork(log, meanwhile):
    import_files(log, file_of(chatgpt("ab")))
    meanwhile(chat := log.session("chat"))
    before = chat.messages()
    for forks in (2, 0):
        assert import_files(log, file_of(chatgpt("ax", "abc"))).forks == forks
    assert chat.messages() == before and "abc" in spelled(log)


def test_any_series_of_growing_exports_holds_every_branch_and_follows_the_last_seen(log):
    tenants = itertools.count()

    @settings(max_examples=30)
    @given(
        st.lists(st.integers(0, 20), min_size=1, max_size=14), st.lists(st.integers(1, 14), max_size=3), st.randoms()
    )
    def check(choices, cuts, chance):
        ours, paths = log.for_tenant(str(next(tenants))), [""]
        for index, choice in enumerate(choices):
            paths.append(paths[-1 - choice % len(paths)] + chr(97 + index))
        written = 0
        for cut in [*cuts, len(paths)]:
            known = paths[1 : cut + 1]
            seen, *others = chance.sample(known, len(known))
            report = import_files(ours, file_of(chatgpt(seen, *others)))
            assert report.problems == []
            if seen in known[written:]:
                assert "".join(texts(ours.session("chat"))).startswith(seen)
            written += report.messages
        leaves = [path for path in paths if not any(other != path and other.startswith(path) for other in paths)]
        assert written == len(choices) and set(leaves) <= set(spelled(ours)) <= set(paths)

    check()


def test_a_message_that_the_source_changed_is_counted_and_stands(log):
    import_files(log, file_of(record := chatgpt("ab")))
    record["mapping"]["b"] = node("a", "finished")
    assert import_files(log, file_of(record)).changed_messages == 1 and spelled(log) == ["ab"]


@pytest.mark.parametrize("key", [None, convlog.generate_key()], ids=["unkeyed", "keyed"])
@pytest.mark.parametrize("erased", [{"user": "alice"}, {"session": "source-id-4711"}])
def test_an_erased_conversation_stays_out_and_its_id_stays_hidden(log, url, erased):
    import_files(log, file_of(chatgpt("ab", "ac", id="source-id-4711")), user="alice")
    log.erase(**erased)
    before = contents(url)
    report = import_files(log, file_of(chatgpt("abd", "ac", id="source-id-4711")), user="alice")
    assert (report.erased, report.bad, contents(url)) == (1, 0, before)
    assert not shows(dump(url), "source-id-4711") and log.verify().ok
    assert log.session("source-id-4711").append(talk("the id is free")["messages"]) == 1
    assert import_files(log, file_of(talk("the id is free", "x", id="source-id-4711"))).erased == 1


def test_an_erased_branch_stays_out_even_once_it_is_the_last_seen(log):
    import_files(log, file_of(chatgpt("ab", "acd", "ace")))
    log.erase(session=log.session("chat").family()[1].id)
    report = import_files(log, file_of(chatgpt("acdf", "ace", "acg", "abh")))
    assert (report.erased, report.messages, spelled(log)) == (1, 1, ["abh"])


@pytest.mark.parametrize("linear", [True, False])
def test_a_newer_export_undoes_no_redaction_and_meets_no_conflict(log, linear):
    def export(*words, note):
        fields = {"id": "chat", "title": "Card 4111", "note": f"4111 {note}"}
        return file_of(talk(*words, **fields) if linear else chatgpt(words, **fields))

    import_files(log, export("a", "card 4111", note="old"), user="alice")
    log.redact("4111", user="alice")
    report = import_files(log, export("a", "card 4111", "b", note="new"), user="alice")
    assert (report.problems, report.messages, report.forks) == ([], 1, 0)
    assert texts(log.session("chat")) == ["a", "card [redacted]", "b"]
    events = [(getattr(e, "title", None), getattr(e, "data", None)) for e in log.session("chat").events()]
    assert "4111" not in json.dumps(events)


def test_an_unrelated_session_with_the_same_id_is_left_alone(log):
    log.session("chat").append(talk("mine")["messages"])
    assert "differs" in import_files(log, file_of(chatgpt("ab"))).problems[0].cause
    assert spelled(log) == ["mine"]


def test_source_times_date_a_session_but_never_hasten_its_expiry(log):
    record = chatgpt("a", create_time=1e9)
    record["mapping"] |= {"a": node("root", "a", time=1e9 + 10), "b": node("a", "b", time=1e9 + 20)}
    import_files(log, file_of(record))
    [info] = log.sessions()
    assert info.created == datetime.fromtimestamp(1e9, UTC) and info.created < info.imported <= info.updated
    assert texts(log.session("chat").at(info.created + timedelta(seconds=15))) == ["a"]
    assert log.expire(timedelta(days=1)).sessions == []


def test_a_redacted_message_does_not_pass_for_another_conversations(log):
    import_files(log, file_of(talk("My card is 4111", id="1")), user="alice")
    log.redact("4111", user="alice")
    report = import_files(log, file_of(talk("Plan my trip", "to Rome", id="1")))
    assert (report.bad, texts(log.session("1"))) == (1, ["My card is [redacted]"])
