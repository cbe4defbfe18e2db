"""Usage, feedback and whole tables over HTTP."""

import io

import pytest

from views.spending import answered, completion

CHAT = {"session": "chat"}


@pytest.fixture
def reply(tenant):
    answered(tenant.session("other", user="bob"), completion())
    answered(chat := tenant.session("chat", user="alice"), completion())
    return chat.entries()[-1].version


def test_a_reviewer_leaves_feedback_that_an_application_cannot_replace(tenant, connect, reply):
    rita, shop = connect(tenant.create_token("rita", "review")), connect(tenant.create_token("shop", "write"))
    assert rita.post("/v1/review", params=CHAT, json={"version": reply, "score": False}).status_code == 200
    for body in ({"score": 1}, {"score": 5, "author": "rita"}, {"withdraw": True, "author": "rita"}):
        assert shop.post("/v1/feedback", params=CHAT, json={"version": reply} | body).status_code == 200

    found = rita.get("/v1/feedback", params=CHAT).json()["items"]
    assert [(each["author"], each["score"]) for each in found] == [("rita", 0), ("user", 1)]
    assert [(row["actor"], row["score"]) for row in tenant.session("chat").view("feedback")] == [
        ("rita", 0),
        ("shop", 1),
    ]
    assert rita.get("/v1/feedback").json()["items"] == found
    assert (
        rita.post("/v1/review", params=CHAT, json={"version": reply, "withdraw": True, "score": 1}).status_code == 400
    )
    assert rita.post("/v1/review", params=CHAT, json={"version": 99, "score": 1}).status_code == 404


def test_usage_and_tables_reach_only_a_limited_tokens_user(tenant, api, connect, reply):
    from pyarrow import parquet

    def users(client, **query):
        response = client.get("/v1/table", params={"name": "usage"} | query)
        return parquet.read_table(io.BytesIO(response.content))["user"].to_pylist()

    own = connect(tenant.create_token("app", "read", user="alice"))
    assert (users(api), users(own), users(own, **CHAT)) == (["bob", "alice"], ["alice"], ["alice"])
    assert own.get("/v1/table", params={"name": "usage", "session": "other"}).status_code == 404
    assert own.get("/v1/feedback", params={"session": "other"}).status_code == 404
    assert [each.get("/v1/usage", params={"by": ""}).json()["items"][0]["cost"] for each in (api, own)] == [
        "0.007",
        "0.0035",
    ]
    assert api.get("/v1/calls", params=CHAT).json()["items"][0]["cost"] == "0.0035"
    assert api.get("/v1/usage", params={"since": "soon"}).status_code == 400
