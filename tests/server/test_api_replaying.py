"""Fixtures and the reports of experiments, over HTTP."""


def test_a_fixture_and_a_report_are_what_python_gives(api, tenant, model):
    client = tenant.session("chat", user="alice").record(model.client())
    client.chat.completions.create(model="small", messages=[{"role": "user", "content": "I am Kari"}])
    made = api.post("/v1/fixture", params={"session": "chat"}, json={"mask": ["Kari"]})
    assert made.text == tenant.fixture("chat", mask="Kari") and "Kari" not in made.text

    model.say("Hello")
    tenant.experiment(model.client(), name="a/b", sessions="chat")
    [listed] = api.get("/v1/experiments").json()["items"]
    [case] = api.get("/v1/experiment", params={"name": listed["name"]}).json()["cases"]
    assert (case["before"]["text"], case["after"]["text"]) == ("You said: I am Kari", "Hello")
    assert api.get("/v1/experiment", params={"name": "other"}).status_code == 404
