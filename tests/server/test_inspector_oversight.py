"""The pages about a whole tenant: Status, Record, Approvals and Experiments."""

import html
import re
import shlex

import pytest
from serving import converse, on_both_stores, serving, text_of, with_experiment
from test_closed import csrf, signed_in

import convlog
from convlog.repository.handles import TenantRef
from convlog.sealing.streams import ADMIN
from convlog.server.inspector import status
from lib.intruder import intrude, stream_of
from support.messages import user
from support.recorded import answer


def submit(client, path, **fields):
    return client.post(path, data=fields | {"_csrf_token": csrf(client)})


def verdict(response):
    return re.search(r'verdict (\w*)" id="verification"', response.text)[1]


def damage(site, stream, version):
    with intrude(site.url) as intruder:
        intruder.sql("UPDATE events SET body = ? WHERE stream = ? AND version = ?", b"\1" * 60, stream, version)


@on_both_stores
def test_a_tampered_row_ends_the_verdict_and_is_remembered(site, tenant, api):
    (chat := tenant.session("s")).append([user("Hi")] * 3)
    assert verdict(submit(api, "/status")) == "good"
    chat.append(user("More"))
    assert "does not cover the 1 event written since, an edit made since, or the stored" in text_of(api.get("/status"))
    damage(site, stream_of(chat), 2)
    assert api.get("/v1/events?session=s").status_code == 500
    page = api.get("/status")
    assert verdict(page) == "bad" and "no longer holds" in page.text and "Session s, version 2:" in text_of(page)
    submit(api, "/status")
    assert "Verification found 1 problem" in (later := text_of(api.get("/status"))) and "Session s, version 2:" in later


def test_the_next_tenant_of_a_name_sees_nothing_of_the_last(tenant, connect):
    converse(tenant, word="classified")
    submit(connect(tenant.create_token("old-auditor", "admin")), "/status")
    tenant.erase(tenant=tenant.tenant, reason="classified")
    new = connect(tenant.create_token("new", "admin"))
    assert "Not verified" in new.get("/status").text
    assert [path for path in ("/status", "/record") if re.search("old-auditor|classified", new.get(path).text)] == []


def test_status_adds_up_cost_feedback_and_tool_failures_and_says_when_its_chart_lags(tenant, api, monkeypatch):
    chat = with_experiment(tenant)
    chat.feedback(3, 1, actor="a"), chat.feedback(3, 0, comment="No", actor="b")
    chat.finish_tool(chat.start_tool("refund"), "Done")
    tenant.catch_up("usage")
    assert "may be behind" not in api.get("/status").text
    failed = chat.finish_tool(chat.start_tool("refund"), error="Declined")
    page, [spend] = api.get("/status"), [each for each in tenant.usage("model") if each.model == "gpt-4o"]
    assert f"gpt-4o 2 {spend.total} ${spend.cost.normalize():f}" in text_of(page)
    assert "rating gpt-4o 2 0.50 1" in text_of(page) and "refund 2 1" in text_of(page) and f'#v{failed}"' in page.text
    assert "may be behind the log: its table has yet to read 2 events" in text_of(page)
    monkeypatch.setattr(status, "_PATIENCE", -1)
    assert "Add them up now" in api.get("/status").text and "refund 2 1" in text_of(api.get("/status?wait=1"))


def test_an_edited_entry_of_the_record_is_named_with_no_link_that_loops(site, tenant, connect):
    secret = tenant.create_token("auditor", "admin")
    tenant.note_view("search")
    damage(site, TenantRef(tenant._database, tenant.tenant).find().row_named(ADMIN, "").id, 2)
    page = connect(secret).get("/")
    assert page.status_code == 500 and "Entry 2 of the administrative record was changed" in page.text
    assert "<a " not in page.text.partition("<main")[2]
    with serving(tenant, run_token="r" * 43) as (address, _):  # whose token is not on the record
        local = connect("r" * 43, address)
        assert "Entry 2 of the administrative record" in local.get("/record").text
        for page in (local.get("/status"), submit(local, "/status")):
            assert verdict(page) == "bad" and re.search(r"version 2: [^<]*\(the administrative record\)", page.text)


def test_the_record_marks_a_failed_download_and_keeps_scope_reason_and_counts_apart(site, tenant, api):
    for id in "abc":
        tenant.session(id, user=f"user-{id}").append([user("Hi")] * 3)
    tenant.note_export("csv"), tenant.note_export("csv", sessions=["a", "b"])
    tenant.erase(session="c", reason="ticket 18")
    damage(site, stream_of(tenant.session("a")), 2)
    assert submit(api, "/sessions/a/export?form=archive").status_code == 500
    page = api.get("/record")
    assert all(each in text_of(page) for each in ("export failed session a", "the whole tenant", "export 2 sessions"))
    assert '<td data-label="Reason"><bdi>ticket 18</bdi></td>' in page.text and "sessions: 1" in text_of(page)


def test_the_record_is_filtered_across_pages_and_lists_the_holds_that_stand(tenant, api):
    for id in "ab":
        tenant.session(id, user=f"user-{id}").append(user("Hi"))
        tenant.hold(user=f"user-{id}", reason=f"case {id}", actor="legal")
    tenant.release(user="user-b")
    for _ in range(60):
        tenant.note_view("conversation", session="a", actor="dana")

    def entries(query):
        page = api.get(f"/record?{query}").text
        older = re.search(r'rel="next" href="/record\?([^"]+)', page)
        return list(map(int, re.findall(r'id="entry(\d+)', page))) + (entries(html.unescape(older[1])) if older else [])

    assert entries("action=hold") == entries("actor=legal") == [3, 2]
    assert entries("user=user-a") == [*range(64, 4, -1), 2]
    assert entries("session=b") == entries("until=2001-01-01") == entries("since=9000-01-01") == []
    assert "user user-a case a legal" in (holds := text_of(api.get("/record/holds"))) and "user-b" not in holds


def test_deciding_the_only_approval_of_the_last_page_shows_the_page_before(tenant, connect):
    chat = tenant.session("s")
    for number in range(51):
        asked = chat.request_approval("refund", id=f"n{number}")
    client = signed_in(connect(), tenant.create_token("dana", "review"))
    form = {"approval": "n50", "decision": "approve", "comment": "Fine", "start": 50}
    assert submit(client, "/approvals/s", **form, asked="2020-01-01T00:00:00+00:00").status_code == 409
    done = submit(client, "/approvals/s", **form, asked=asked.time.isoformat())
    assert client.get(done.headers["location"]).text.count('class="card padded approval"') == 50
    decided = chat.approval("n50")
    assert (decided.status, decided.decided_by, decided.comment) == ("approved", "dana", "Fine")
    again = submit(client, "/approvals/s", **form)
    assert again.status_code == 409 and 'href="/approvals">Back to the page' in again.text


def test_an_approval_shows_who_asked_where_every_argument_and_a_command_that_works(tenant, connect):
    (chat := tenant.session("s")).append(user("Hi"))
    arguments = {"body": "x" * 5000 + "end", "to": "boss@example.com"}
    chat.fork(id="-it's", sandbox=True).request_approval("email", arguments, id="a 1", actor="agent")
    assert [each.sandbox for each in (*tenant.approvals(), *chat.approvals())] == [True, True]
    page = connect(tenant.create_token("reader")).get("/approvals")
    assert all(each in text_of(page) for each in ("in a sandbox", "Asked by agent", "xend", 'to "boss@example.com"'))
    assert 'name="decision"' not in page.text
    command = html.unescape(re.search("<code>(convlog approve.*?)</code>", page.text)[1])
    assert shlex.split(command) == ["convlog", "approve", "--tenant", tenant.tenant, "--", "-it's", "a 1"]


def test_an_experiments_report_has_each_recorded_answer_beside_the_new_one(tenant, api):
    with_experiment(tenant)
    assert "cheap/er gpt-4o-mini 2 1 failed 1 passed" in text_of(api.get("/experiments"))
    page = text_of(api.get("/experiments/cheap~2Fer"))
    assert re.search(r"passed unchanged Where\? Recorded Oslo .*? New Oslo gpt-4o-mini", page) and "50.0%" in page
    failed = text_of(api.get("/experiments/cheap~2Fer?only=failed"))
    assert re.search(r"When\? Recorded Friday .*? New Oslo", failed) and "Where?" not in failed
    assert [each.session for each in tenant.actions() if each.data == {"page": "experiment"}] == ["tried"]


def test_a_missing_signing_key_is_explained_and_a_broken_one_stops_the_start(tenant, api, monkeypatch):
    monkeypatch.delenv("CONVLOG_SIGNING_KEY", raising=False)
    tenant.session("s", user="alice").append(user("Hi"))
    for page in (api.get("/users/alice"), submit(api, "/users/alice/export?form=evidence")):
        assert "convlog serve --signing-key FILE" in page.text and "Download evidence" not in page.text
    with pytest.raises(convlog.InvalidInputError, match="not a whole signing key"):
        convlog.server.create_app(tenant, hosts=["localhost"], signing_key="PRIVATE+KEY+cut")


def test_a_download_is_named_after_what_it_holds(tenant, api, signing_key):
    converse(tenant, id='退款/"7"')
    key = "~E9~80~80~E6~AC~BE~2F~227~22"
    files = [submit(api, f"/sessions/{key}/export?form=evidence"), submit(api, "/users/alice/export?form=archive")]
    names = [each.headers["content-disposition"] for each in (*files, api.get(f"/sessions/{key}/calls/5/request"))]
    assert [re.sub(r"\d{8}T\d{6}Z", "TIME", name.partition("UTF-8''")[2]) for name in names] == [
        "evidence-session-%E9%80%80%E6%AC%BE-7-TIME.html",
        "export-user-alice-TIME.zip",
        "request-%E9%80%80%E6%AC%BE-7-v3.json",
    ]


@pytest.mark.parametrize("edit", ["input = input * 100", "day = 'yesterday'", "input = 9223372036854775807"])
def test_an_edited_stored_table_turns_status_red_until_it_is_rebuilt(site, tenant, api, monkeypatch, edit):
    chat = tenant.session("s")
    answer(chat, "One"), answer(chat, "Two"), tenant.catch_up("usage")
    assert verdict(page := submit(api, "/status")) == "good" and "matches the log" in page.text
    with intrude(site.url) as intruder:
        intruder.sql(f"UPDATE view_usage SET {edit} WHERE tenant = ?", tenant.tenant)
    assert verdict(page := api.get("/status")) == "bad" and "Tokens in the last 30 days" not in page.text
    assert "usage differs from the log in 2 places" in text_of(page)
    monkeypatch.setattr(status, "_PATIENCE", -1)
    assert "not compared" in api.get("/status").text
    assert verdict(submit(api, "/status")) == verdict(api.get("/status?wait=1")) == "bad"
    tenant.rebuild("usage")
    assert verdict(api.get("/status?wait=1")) == "good"
