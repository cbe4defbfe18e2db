"""The pages of one session say what the command line says. What needs a browser is in test_session_browser.py."""

import html
import json
import random
import re

import pytest
from test_closed import csrf
from test_inspector import walk

from support.messages import assistant, calling, numbered, result, user
from support.recorded import answer, record


def words(markup):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", markup)).split())


def between(page, start, end):
    return page.partition(start)[2].partition(end)[0]


def trail(page):
    """Each row's version, action, status and words."""
    pattern = r'>v(\d+)</a>.*?class="badge">([^<]*)</span>\s*(?:<span class="badge status \w+">(\w+))?(.*?)</tr>'
    rows = re.findall(pattern, between(page, "</thead>", "</table>"), re.DOTALL)
    return [(int(version), action, status or None, words(rest)) for version, action, status, rest in rows]


def grow(chat, chance, steps):
    for step in range(steps):
        name, places = f"{chat.id}{step}", [entry.version for entry in chat.entries(limit=5)]
        match chance.randrange(9):
            case 0 | 1:
                chat.append(user(f"Question {name}"))
                answer(chat, f"Answer {name}", chance.randrange(4), chance.randrange(4))
            case 2:
                chat.append(calling(name, names=[f"tool{step}"]), *[result(name)] * chance.randrange(3))
            case 3:
                chat.finish_tool(chat.start_tool(f"run{step}"), error=chance.choice([None, "Broke"]))
            case 4:
                chat.undo()
            case 5 if places:
                chat.replace(chance.choice(places), user(f"Edit {name}"))
            case 6 if places:
                chat.feedback(chance.choice(places), 1, comment=f"Opinion {name}", actor=chance.choice("ab"))
            case _:
                chat.append(user(f"Remark {name}"), actor="web")


@pytest.mark.parametrize(("site", "seed"), [("sqlite", 1), ("sqlite", 2), ("postgres", 3)], indirect=["site"])
def test_each_page_of_a_random_session_agrees_with_the_command_line(site, api, tenant, bare_cli, monkeypatch, seed):
    chance, parent = random.Random(seed), tenant.session("p", user="alice")
    grow(parent, chance, 60)
    chat = parent.fork(at=chance.choice([entry.version for entry in parent.transcript() if entry.call][-6:]), id="s")
    grow(chat, chance, 25)
    monkeypatch.setenv("CONVLOG_KEY", site.key)

    def command(*given):
        out = bare_cli("--url", site.url, "--tenant", tenant.tenant, *given, "--json").out
        return json.loads(out)

    pages = "".join(reversed(list(walk(api, "/sessions/s", "prev"))))
    standing = re.findall(r'<article id="v(\d+)" class="message \w+ "', pages)
    assert list(map(int, standing)) == sorted(each["replaced"] or each["version"] for each in command("show", "s"))
    totals = [call["usage"].get("total") for call in command("replay", "s")]
    spent = re.findall(r'class="spent">.*?· (\d+|Tokens not reported)', pages)
    assert spent == [str(total or "Tokens not reported") for total in totals]
    assert f"All tokens {sum(filter(None, totals))} " in words(api.get("/sessions/s/calls").text)
    places = {entry.version for entry in chat.transcript()}
    opinions = {each.comment for each in tenant.feedback(session="s") if each.message in places}
    assert opinions <= set(re.findall(r'class="text">(Opinion \w+)', pages))

    rows = [row for page in reversed(list(walk(api, "/sessions/s/audit", "prev"))) for row in trail(page)]
    for (version, action, status, rest), row in zip(rows, command("audit", "s"), strict=True):
        status = "open" if "no outcome in" in rest else "unmatched" if "no call in" in rest else status
        assert (version, action, status) == (
            row["version"],
            row["action"],
            row["status"] if row["status"] != "answered" else None,
        )
        assert (row["tool"] or "") in rest

    compared, difference = api.get("/sessions/s/compare/p").text, command("diff", "s", "p")
    for side in ("left", "right"):
        expected = [each["replaced"] or each["version"] for each in difference[side]["entries"]]
        assert list(map(int, re.findall(rf'<article id="{side}(\d+)"', compared))) == expected[:30]


def test_a_comparison_starts_at_the_first_real_difference_and_pages_on(api, tenant):
    (chat := tenant.session("s")).append(numbered(80))
    chat.fork(at=2, id="replayed").append(*numbered(48, start=3), user("Changed"))
    chat.fork(at=2, id="equal").append(numbered(78, start=3))
    (undone := chat.fork(id="undone")).rewind(4)
    undone.append(assistant("Again"))
    assert "The same through v50" in api.get("/sessions/s/compare/replayed").text
    assert "The transcripts are the same" in api.get("/sessions/s/compare/equal").text
    pages = "".join(walk(api, "/sessions/s/compare/undone", "next"))
    assert re.findall(r'id="left(\d+)"', pages) == list(map(str, range(5, 81))) and pages.count("Again") == 1


def test_a_reply_that_spans_two_pages_shows_its_tokens_once(api, tenant):
    (chat := tenant.session("s")).append(user())
    call = answer(chat, "Hello", thoughts=3)
    pages = [api.get(f"/sessions/s?{part}").text for part in (f"to={call + 2}", f"start={call + 3}")]
    assert [page.count("20 tokens · $0.25") for page in pages] == [0, 1]


def test_the_audit_trail_leads_to_a_version_a_time_and_an_actor(api, tenant):
    (chat := tenant.session("s")).append(numbered(200))
    version = chat.append(user("Needle"), actor="mallory")
    chat.append(numbered(400))
    time = next(chat.events(version - 1)).time.replace(tzinfo=None)
    for query in ({"at": f"v{version}"}, {"at": str(time)}, {"actor": "mallory"}, {"actor": "mallory", "at": "0"}):
        assert trail(api.get("/sessions/s/audit", params=query).text)[0][0] == version
    assert "Nothing by this actor in versions 0 to 601" in api.get("/sessions/s/audit?actor=nobody").text
    for bad, reason in (("soon", "write it like"), ("9999", "it ends at 601"), ("9" * 5000, "write it like")):
        response = api.get("/sessions/s/audit", params={"at": bad})
        assert (response.status_code, reason in response.text) == (400, True)


def test_an_audit_page_knows_of_outcomes_and_retractions_beyond_it_and_claims_no_more(api, tenant):
    (chat := tenant.session("s")).append(numbered(147))
    near, far = chat.start_tool("near"), chat.start_tool("far")
    chat.finish_tool(near, error="Broke")
    chat.append(numbered(200))
    chat.finish_tool(far)
    chat.rewind(146)
    *_, undone, first, second = trail(api.get("/sessions/s/audit?start=0").text)
    assert (undone[2], first[2], second[2]) == ("retracted", "failed", None)
    assert "no outcome in the next 100 versions" in second[3]


def test_a_call_shows_what_changed_its_failure_and_what_is_escaped(api, tenant):
    (chat := tenant.session("s")).append(user("First"))
    first = answer(chat, "Hello", instructions="Be kind")
    assert 'id="changes"' not in api.get(f"/sessions/s/calls/{first}").text
    sent = {"input": [*chat.window()[1:], user("Second")], "instructions": "Be curt"}
    second = record(chat, sent, {"error": {"message": "Slow down"}}, status=429)
    page = api.get(f"/sessions/s/calls/{second}").text
    changes = words(between(page, 'id="changes">', 'class="halves"'))
    assert "2 messages added, 1 left out, 0 sent again; changed instructions" in changes
    assert 'was "Be kind" now "Be curt" user left out First' in changes
    assert "failed HTTP 429" in words(page) and "Slow down" in between(page, 'id="said"', "</section>")
    assert 'id="escapes"' not in page
    hidden = record(chat, {"input": "a\x7f\u202eb"}, {})
    assert "escapes: \\u007f \\u202e ." in words(api.get(f"/sessions/s/calls/{hidden}").text)


def test_a_message_says_which_of_its_alternatives_it_is_and_the_current_branch_is_marked(api, tenant):
    (chat := tenant.session("s")).append(user(), assistant("One"), user("More"))
    for id in ("b", "c"):
        chat.fork(before=2, id=id).append(assistant(id))
    tenant.session("b").switch()
    page = api.get("/sessions/b").text
    assert re.findall(r"<b>(\d of \d)</b>", page) == ["2 of 3"] and ">current branch<" in page
    assert re.findall(r'branch" href="/sessions/(\w)\?to=\d+#v(\d)', page) == [("s", "2"), ("c", "3")]
    assert "the current branch is b" in words(api.get("/sessions/s").text)
    assert "b current from s at v1" in words(api.get("/sessions/s/forks").text)


def test_a_fork_form_that_is_sent_twice_makes_one_fork_and_a_bad_id_makes_none(api, tenant):
    (chat := tenant.session("s")).append(numbered(3))

    def send(**form):
        return api.post("/sessions/s/fork", data={"at": 2, "suggested": "x", "_csrf_token": csrf(api)} | form)

    sent = [send(), send(), send(id=" mine "), send(id="mine")]
    assert [each.headers["location"].rpartition("/")[2] for each in sent] == ["x", "x", "mine", "mine"]
    for form, status in (
        ({"id": "  "}, 400),
        ({"id": "s"}, 409),
        ({"id": "mine", "at": 1}, 409),
        ({"sandbox": "true"}, 409),
    ):
        response = send(**form)
        assert response.status_code == status and f'name="id" value="{form.get("id", "")}"' in response.text
    assert len(chat.family()) == 3


def test_the_audit_command_has_the_providers_steps_a_failed_result_and_the_text_beside_it(cli, chat):
    failed = {"type": "tool_result", "tool_use_id": "a", "content": "No", "is_error": True}
    chat.append(calling("a", names=["pay"]), {"role": "user", "content": [failed, {"type": "text", "text": "Why?"}]})
    chat.append({"type": "code_interpreter_call", "code": "1+1"})
    chat.undo()
    shown = cli("audit", chat.id, "--full").out
    assert "Why?" in shown and "[failed] tool-answered pay: No" in shown
    assert "[retracted] provider-called code_interpreter: code: 1+1" in shown


def test_a_graphs_failed_result_is_marked_and_its_checkpoints_are_folded_away(api, tenant):
    from langchain_core.messages import AIMessage, ToolMessage
    from langgraph.graph import START, MessagesState, StateGraph

    from convlog.integrations.langgraph import ConvlogSaver

    asking = AIMessage("", tool_calls=[{"id": id, "name": "pay", "args": {}} for id in "ab"])
    results = [ToolMessage("No", tool_call_id="a", status="error", artifact=1), ToolMessage("Yes", tool_call_id="b")]
    graph = StateGraph(MessagesState).add_node("act", lambda _: {"messages": [asking, *results]}).add_edge(START, "act")
    config = {"configurable": {"thread_id": "s", "user_id": "alice"}}
    graph.compile(checkpointer=ConvlogSaver(tenant)).invoke({"messages": "Pay"}, config)
    answers = [row[2] for row in trail(api.get("/sessions/s/audit").text) if row[1] == "tool-answered"]
    assert answers == ["failed", None]
    page = api.get("/sessions/s").text
    shown = words(re.sub(r'<details class="steps">.*?</div>\s*</details>', "", page, flags=re.DOTALL))
    assert "failed result No" in shown and "failed result Yes" not in shown
    assert "langgraph.step" in page and "langgraph.step" not in shown


def test_the_show_command_marks_a_result_that_langchain_called_an_error(cli, chat):
    chat.append(result("a") | {"status": "error"})
    chat.append(result("b"), meta={"source": {"status": "error"}})
    chat.append(result("c"), meta={"convlog.packed": {"shape": ["tool", "id", {"fields": 7, "items": None}]}})
    assert cli("show", chat.id).out.count("[failed result]") == 2


def test_a_message_shows_its_speaker_and_the_characters_that_a_browser_draws_as_nothing(api, tenant):
    tags = "".join(chr(0xE0000 + ord(letter)) for letter in "go")
    tenant.session("s").append(assistant(f"a@b\u200b.c{tags} ไป\u200bมา") | {"name": "billing-agent"})
    shown = words(between(api.get("/sessions/s").text, 'id="v1"', "</article>"))
    assert "assistant billing-agent" in shown and "a@b\\u200b.c\\U000e0067\\U000e006f ไป\u200bมา" in shown
