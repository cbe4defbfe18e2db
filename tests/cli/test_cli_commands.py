import json
from pathlib import Path

import pytest
from cli_support import on_both_stores, said

import convlog
from lib.intruder import intrude

CALL = {"role": "assistant", "tool_calls": [{"id": "1", "function": {"name": "refund", "arguments": '{"order": 7}'}}]}


@pytest.fixture
def chat(log):
    chat = log.session("cake", user="alice")
    chat.append({"role": "system", "content": "Be brief."}, *said("one", "two", "three", "four"))
    return chat


def edit_a_row(url):
    with intrude(url) as intruder:
        intruder.sql("UPDATE events SET micros = micros + 1 WHERE version = 2")


@on_both_stores
def test_the_corpus_is_imported_replayed_forked_rebuilt_verified_and_exported(cli, corpus, monkeypatch):
    monkeypatch.setenv("CONVLOG_KEY", cli("keygen").out.strip())
    [source] = (corpus / "chat").glob("*.jsonl")
    records = [json.loads(line) for line in source.read_bytes().splitlines()]
    assert cli("import", source, "--json").json["added"] == len(records) == 100
    assert cli("import", source).out == "Imported 0 conversations (0 messages). 100 were already there.\n"
    assert [json.loads(line) for line in cli("export").out.split("\n")[:-1]] == records

    first, messages = cli("sessions", "--json").json[-1]["id"], records[0]["messages"]
    assert [entry["message"] for entry in cli("show", first, "--at", 7, "--json").json] == messages[:7]
    fork = cli("fork", first, "--at", 7).out.strip()
    assert json.loads(cli("export", fork, "--bare").out) == {"messages": messages[:7]}

    def views():
        return [cli(*words, id, "--json") for id in (first, fork) for words in (["audit"], ["show", "--window=5"])]

    before = views()
    assert {done["name"] for done in cli("rebuild", "--all", "--json").json} >= {"audit", "memory", "window"}
    assert views() == before
    report = cli("verify", "--json").json
    assert (report["ok"], report["keyed"], report["sessions"]) == (True, True, 101)


def test_show_gives_the_transcript_at_a_version_or_a_time(cli, chat):
    shown = cli("show", "cake", "--at", "v3").out
    assert "version 3 of 5" in shown and "two" in shown and "three" not in shown
    moment = chat.entries()[2].time.isoformat()
    assert cli("show", "cake", "--at", moment).out == shown
    assert [entry["version"] for entry in cli("show", "cake", "--last", 2, "--json").json] == [4, 5]


def test_show_gives_the_window_whole_by_count_or_by_tokens(cli, chat):
    chat.reduce(through=2, summary="Counting.")
    assert cli("show", "cake", "--window", "--json").json == chat.window()
    assert cli("show", "cake", "--window", 1, "--json").json == chat.window(1) != chat.window()
    budget = sum(map(convlog.estimate_tokens, chat.window(1)))
    assert cli("show", "cake", "--tokens", budget, "--json").json == chat.window(1)
    assert "Counting." in cli("show", "cake", "--window").out


def test_show_names_tool_calls_and_parts_that_are_not_text(cli, chat):
    chat.append({"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:,"}}]}, CALL)
    shown = cli("show", "cake").out
    assert "[file image]" in shown and 'calls refund {"order": 7}' in shown


def test_sessions_are_filtered_by_user_time_and_count(cli, chat, log):
    later = log.session("later", user="bob")
    later.append(said("hi"))

    def ids(*options):
        return [info["id"] for info in cli("sessions", "--json", *options).json]

    cut = later.info().updated.isoformat()
    assert ids() == ["later", "cake"]
    assert ids("--since", cut) == ids("--limit", 1) == ids("--user", "bob") == ["later"]
    assert ids("--until", cut) == ["cake"]
    assert ids("--user", "nobody") == []


def test_memory_gives_sources_and_the_past(cli, chat):
    version = chat.remember({"city": "Oslo"}, about=2, actor="bot")
    then = chat.facts()["city"].time.isoformat()
    chat.remember({"city": "Bergen"})
    assert 'city = "Bergen"' in cli("memory", "alice").out and 'replaced "Oslo"' in cli("memory", "alice").out
    assert "in cake at v6, from message v2, by bot" in cli("memory", "--session", "cake", "--at", version).out
    assert cli("memory", "alice", "--at", then, "--json").json["city"]["value"] == "Oslo"
    assert cli("memory", "bob", "--session", "cake").code == 2


def test_audit_names_the_calls_left_open(cli, chat):
    chat.append(CALL, actor="bot-2")
    shown = cli("audit", "cake").out
    assert "assistant/bot-2" in shown and "1 tool call left open: refund (v6)" in shown
    assert "left open" not in cli("audit", "cake", "--at", 5).out
    assert cli("audit", "cake", "--json").json[-1]["status"] == "open"


def test_tree_draws_the_whole_family_from_any_member(cli, chat):
    assert cli("fork", "cake", "--before", 3, "--id", "a").out == "a\n"
    assert cli("fork", "a", "--id", "deep", "--sandbox", "--json").json["sandbox"]
    cli("fork", "cake", "--id", "b")
    assert cli("tree", "deep").out.splitlines() == [
        "cake  now at v5",
        "├─ a  forked at v2, now at v3",
        "│  └─ deep  forked at v3, now at v4, sandbox",
        "└─ b  forked at v5, now at v6",
    ]


def test_diff_shows_what_follows_the_shared_start_and_exits_1(cli, chat):
    other = chat.fork(at=4, id="other")
    assert cli("diff", "cake", "other", "--at", 4).code == 0
    other.append({"role": "assistant", "content": "five"})
    result = cli("diff", "cake", "other", "--json")
    rests = [[entry["message"]["content"] for entry in result.json[side]["entries"]] for side in ("left", "right")]
    assert (result.code, result.json["shared"], rests) == (1, 4, [["four"], ["five"]])
    past = cli("diff", "cake", "--at", 4)
    assert past.code == 1 and "+ v5 assistant" in past.out and "three" not in past.out


@on_both_stores
def test_an_edited_row_fails_verify_and_reads(cli, chat, url):
    assert cli("verify").code == 0
    edit_a_row(url)
    result = cli("verify", "--json")
    assert (result.code, result.json["problems"][0]["session"], result.json["problems"][0]["version"]) == (1, "cake", 2)
    assert "session 'cake', version 2" in cli("verify").out
    assert cli("show", "cake").code == 7


def test_a_failed_export_leaves_the_old_file_and_no_other(cli, chat, url):
    assert cli("export", "-o", "out.jsonl", "--json").json == {"sessions": 1, "messages": 5, "empty": 0, "left_out": {}}
    good = Path("out.jsonl").read_bytes()
    assert cli("export", "cake", "missing", "-o", "out.jsonl").code == 3
    edit_a_row(url)
    assert cli("export", "-o", "out.jsonl").code == 7
    assert [(path.name, path.read_bytes()) for path in Path().iterdir()] == [("out.jsonl", good)]


@pytest.mark.parametrize("target", ["convlog.db", "convlog.db-wal", "link"])
def test_export_never_overwrites_the_store(bare_cli, target):
    with convlog.open("sqlite:///convlog.db") as log:
        log.session("cake").append(said("one"))
    Path("link").symlink_to("convlog.db")
    assert bare_cli("export", "-o", target).code == 2
    assert bare_cli("verify", "--json").json["sessions"] == 1


def test_import_reports_bad_records_and_keeps_the_rest(cli):
    good = json.dumps({"messages": said("one")})
    Path("a.jsonl").write_text(f"{good}\n\n{{oops\n{good}\n")
    result = cli("import", "a.jsonl", "--user", "alice")
    assert result.code == 1 and "a.jsonl, line 3: bad JSON at column 2" in result.err
    assert len(cli("sessions", "--user", "alice", "--json").json) == 2


def test_migrate_lets_the_app_role_import(bare_cli, cluster, postgres_url):
    cluster.sql(f"CREATE ROLE cli_app LOGIN PASSWORD '{cluster.password}'")
    as_app = postgres_url.replace("//postgres:", "//cli_app:")
    Path("a.jsonl").write_text(json.dumps({"messages": said("one")}))
    assert bare_cli("migrate", "--url", postgres_url).code == 0
    assert bare_cli("import", "a.jsonl", "--url", as_app).code == 6
    assert bare_cli("migrate", "--url", postgres_url, "--app-role", "cli_app").code == 0
    assert bare_cli("import", "a.jsonl", "--url", as_app, "--json").json["added"] == 1


def test_the_demo_ignores_the_settings_and_leaves_nothing(bare_cli, monkeypatch, tmp_path):
    monkeypatch.setenv("CONVLOG_URL", "sqlite:///mine.db")
    monkeypatch.setenv("CONVLOG_KEY", "not a key")
    monkeypatch.setattr("tempfile.tempdir", str(Path.cwd()))
    result = bare_cli("demo")
    assert (result.code, result.err, list(Path().iterdir())) == (0, "", [])
    assert result.out.count("the same") == 2 and "session 'cake', version 4" in result.out
    assert max(map(len, result.out.splitlines())) <= 80
    assert all(step["title"] in result.out for step in bare_cli("demo", "--json").json)


def test_tenants_lists_those_in_use_and_an_erased_one_only_once_it_is_used_again(cli, log):
    for name in ("initech", "acme", "globex"):
        log.for_tenant(name).remember("alice", {"city": "Oslo"})
    for name in ("acme", "globex"):
        log.for_tenant(name).erase(tenant=name)
    log.for_tenant("globex").remember("bob", {"city": "Rome"})
    assert cli("tenants").out.splitlines() == cli("tenants", "--json").json == ["globex", "initech"]
