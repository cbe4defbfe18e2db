from datetime import UTC, datetime
from functools import partial

import pytest
from search_support import say


@pytest.fixture
def search(url, bare_cli):
    return partial(bare_cli, "--url", url, "search")


def test_a_hit_shows_its_place_and_the_text_around_the_word_made_safe(log, search):
    log.session("one", user="alice").append(say("start " + "filler " * 200 + "\x1b[2J Walnuts " + "filler " * 200))
    heading, excerpt = search("walnut").out.splitlines()
    assert heading.startswith("one v1 user") and heading.endswith("user alice")
    assert "\\x1b[2J Walnuts" in excerpt and len(excerpt) < 320
    assert "start" in search("walnut", "--full").out


def test_options_narrow_the_search_and_finding_nothing_is_no_error(log, search):
    for user in ("alice", "bob"):
        log.session(user, user=user).append(say("我要退款", "退款了"))
    [hit] = search("退款", "--user=alice", "--limit=1", "--json").json
    assert (hit["session"], hit["version"], hit["message"]["content"]) == ("alice", 2, "退款了")
    assert search("absent") == (0, "", "No messages found.\n")
    assert search("absent", "--json").json == []


@pytest.mark.parametrize("url", ["sqlite"], indirect=True)
def test_filters_are_options_and_a_cut_list_says_so(log, search):
    chat = log.session("one")
    chat.append(say("late fee"), time=datetime(2025, 3, 1, tzinfo=UTC))
    chat.append({"role": "assistant", "content": "the fee is late"})
    chat.label(title="Fees")
    for options, version in [
        (["fee", "--until=2025-03-02T00:00Z"], 1),
        (["fee", "--since=2025-03-02T00:00Z"], 2),
        (["fee", "--role=tool", "--role=assistant"], 2),
        (["--phrase=late fee"], 1),
    ]:
        assert [hit["version"] for hit in search(*options, "--json").json] == [version]
    cut = search("fee", "--limit=1")
    assert "Fees" in cut.out and "raise --limit" in cut.err
    assert search("fee", "--limit=2").err == ""
