"""Finding sessions, users and messages in the inspector, and arriving at a page after signing in."""

import html
import re
from datetime import UTC, datetime

import pytest
from serving import text_of
from test_closed import csrf

from convlog import Conversation, SourceMessage
from convlog.server import paging
from support.messages import assistant, user

THEN = datetime(2023, 5, 17, 23, 30, tzinfo=UTC)


def import_tree(log):
    answers = [SourceMessage(assistant(f"Parcel {way}"), THEN, id=way, parent="q") for way in ("air", "sea", "land")]
    messages = [SourceMessage(user("How?"), THEN, id="q"), *answers]
    log.import_conversations([Conversation(messages, id="old", user="alice", title="Shipping", current="air")])


def test_an_imported_conversation_is_found_by_the_day_on_which_it_happened(tenant, api):
    import_tree(tenant)
    tenant.session("today").append(user("Hi"))
    page = api.get("/?since=2023-05-17&until=2023-05-17").text
    assert 'href="/sessions/old"' in page and "/sessions/today" not in page
    assert "No session matches" in api.get("/?since=2023-05-17&until=2023-05-17&by=written").text


def test_imported_branches_are_told_apart_in_lists_and_in_search(tenant, api):
    import_tree(tenant)
    for path in ("/", "/users/alice", "/search?q=parcel"):
        page = text_of(api.get(path))
        assert sorted(re.findall(r"Branches off after v\d+: “(.*?)”", page)) == ["Parcel land", "Parcel sea"], path
        assert page.count("Shipping") == 3, path


def test_a_user_who_has_only_facts_is_listed_and_found(tenant, api):
    tenant.remember("carol", {"city": "Oslo"})
    assert all('href="/users/carol"' in api.get(path).text for path in ("/users", "/?user=carol"))
    assert "Oslo" in api.get("/users/carol").text


def test_search_highlights_a_late_match_and_each_filter_narrows_it(tenant, api):
    import_tree(tenant)
    (chat := tenant.session("long", user="bob")).append(user("word " * 2000 + "my <parcel> is late"))
    chat.fork(id="trying", sandbox=True).append(user("A parcel"))
    assert "my &lt;<mark>parcel</mark>&gt; is late" in api.get("/search?q=parcel").text
    counts = {"": 4, "user=bob": 1, "role=assistant": 3, "until=2023-05-17": 3, "since=2023-05-18": 1}
    counts |= {"phrase=parcel+sea": 1, "sandboxes=1": 5}
    assert {each: api.get(f"/search?q=parcel&{each}").text.count('class="hit"') for each in counts} == counts
    assert all('type="hidden" name="user" value="bob"' in api.get(path).text for path in ("/?user=bob", "/users/bob"))


def test_search_keeps_its_filters_from_page_to_page_and_says_where_it_stops(tenant, api, monkeypatch):
    monkeypatch.setattr(paging, "MAX_HITS", 30)
    tenant.session("theirs", user="bob").append([user("parcel")] * 31)
    tenant.session("mine", user="alice").append([user("A parcel")] * 31)
    first = api.get("/search?q=parcel&user=alice").text
    last = api.get(html.unescape(re.search(r'rel="next" href="([^"]+)', first)[1])).text
    assert (last.count('class="hit"'), "theirs" in last, "only its best 30" in last) == (5, False, True)
    assert "only its best" not in first


@pytest.mark.parametrize(
    ("asked", "destination"),
    [
        ("GET /sessions/a~2Fb/audit?to=3", "/sessions/a~2Fb/audit?to=3"),
        ("POST /sessions/s/export?form=archive", "/sessions/s"),
        ("POST /approvals/s", "/approvals"),
        ("POST /status", "/status"),
        ("POST /sign-out", "/"),
    ],
)
def test_signing_in_leads_to_the_page_even_from_a_form_or_after_a_mistyped_token(tenant, connect, asked, destination):
    client = connect()
    page = client.request(*asked.split(), headers={"x-csrftoken": csrf(client)})
    for token in ("mistyped", tenant.create_token("dana")):
        assert page.status_code == 401
        next = html.unescape(re.search(r'name="next" value="([^"]*)', page.text)[1])
        page = client.post("/sign-in", data={"token": token, "next": next})
    assert page.headers["location"] == destination
