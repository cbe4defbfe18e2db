from support.messages import user


def test_conversations_are_paged_switched_and_deleted_whole(connect, tenant):
    def every(path, field="id", **query):
        page = api.get(path, params={"limit": 1, **query}).json()
        return [row[field] for row in page["items"]] + (
            every(path, field, **query | {"cursor": page["next"]}) if page["next"] else []
        )

    api = connect(tenant.create_token("app", "write"))
    for id, owner in [("other", "bob"), ("chat", "alice")]:
        tenant.session(id, user=owner).append(user("one"))
    tenant.session("chat").fork(before=1, id="edit").append(user("two"))
    assert api.post("/v1/switch", params={"session": "edit"}, json={}).json() == {"version": 3}
    assert every("/v1/conversations", "current") == ["edit", "other"]
    assert every("/v1/sessions", by="said") == ["edit", "chat", "other"]
    assert sorted(every("/v1/users")) == ["alice", "bob"]
    found = api.get("/v1/alternatives", params={"session": "edit", "version": 2}).json()
    assert [entry["session"] for entry in found["items"]] == ["chat", "edit"]
    bobs = connect(tenant.create_token("bobs", "write", user="bob"))
    assert [row["id"] for row in bobs.get("/v1/conversations").json()["items"]] == ["other"]
    assert bobs.post("/v1/switch", params={"session": "chat"}, json={}).status_code == 404
    api.post("/v1/label", params={"session": "edit"}, json={"title": "Trip", "family": True})
    api.post("/v1/delete", params={"session": "edit"}, json={"family": True})
    assert every("/v1/conversations") == ["other"]
    assert every("/v1/conversations", "title", deleted=True) == ["Trip", None]
