from datetime import UTC, datetime

from support.messages import assistant, user


def search(api, **query):
    response = api.get("/v1/search", params=query)
    assert response.status_code == 200, response.text
    return response.json()


def test_search_takes_the_filters_and_gives_excerpts(api, tenant):
    chat = tenant.session("one")
    chat.append(user("late fees"), time=datetime(2025, 3, 1, tzinfo=UTC))
    chat.append(assistant("the fees are late"))
    for query, version in [
        ({"q": "fee", "until": "2025-03-02T00:00:00Z"}, 1),
        ({"q": "fee", "since": "2025-03-02T00:00:00Z"}, 2),
        ({"q": "fee", "role": "tool,assistant"}, 2),
        ({"phrase": "late fees"}, 1),
    ]:
        assert [hit["version"] for hit in search(api, **query)["items"]] == [version]
    assert search(api, q="fee")["items"][0]["excerpt"]["matches"] == [[5, 9]]
    assert api.get("/v1/search").status_code == 400
    assert api.get("/v1/search", params={"q": "fee", "using": "absent"}).status_code == 404


def test_the_last_page_says_when_it_stops_short_of_the_matches(api, tenant, monkeypatch):
    monkeypatch.setattr("convlog.server.paging.MAX_HITS", 3)
    for count, truncated in [(3, False), (1, True)]:
        tenant.session().append([user("pear")] * count)
        first = search(api, q="pear", limit=2)
        last = search(api, q="pear", limit=2, cursor=first["next"])
        assert (first["truncated"], len(last["items"]), last["next"], last["truncated"]) == (False, 1, None, truncated)
