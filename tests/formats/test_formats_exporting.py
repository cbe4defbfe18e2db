import csv
import io
import itertools
from datetime import date

import pytest
from formats_support import TOOLS, exported, file_of, talk, written
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from msgspec.structs import replace

import convlog
from convlog.formats import export_file, import_files
from support.provider import objection

SCALARS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text()
VALUES = st.recursive(
    SCALARS, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3)
)
MESSAGES = st.fixed_dictionaries({"role": st.sampled_from(["user", "assistant", "tool"])}, optional={"content": VALUES})
NAMES = st.text(min_size=1, max_size=9)
CHATS = st.tuples(st.lists(MESSAGES, min_size=1, max_size=4), st.none() | NAMES, st.none() | NAMES)


@pytest.fixture
def url(sqlite_url):
    return sqlite_url


def test_any_export_imports_to_the_same_sessions_and_adds_nothing_where_it_came_from(log):
    numbers = itertools.count()

    @settings(max_examples=20)
    @given(st.dictionaries(NAMES, CHATS, min_size=1, max_size=3))
    def check(chats):
        old, new = (log.for_tenant(str(next(numbers))) for _ in range(2))
        for id, (messages, user, title) in chats.items():
            old.session(id, user=user).append(messages)
            if title:
                old.session(id).label(title=title)
        data = written(old)
        assert import_files(new, io.BytesIO(data)).added == import_files(old, io.BytesIO(data)).unchanged == len(chats)
        assert {id: (c.messages(), c.user, c.title) for id in chats for c in [new.session(id)]} == chats
        assert written(new) == data

    check()


def test_a_fine_tuning_example_is_in_one_dialect_is_valid_and_ends_with_a_reply(log):
    call = {"type": "function_call", "name": "refund", "arguments": "{}"}
    messages = [
        {"role": "developer", "content": "Be brief", "trace": 1},
        {"role": "user", "contents": [{"type": "text", "text": "Refund"}]},
        {"role": "tool", "tool_call_id": "lost", "content": "orphan"},
        {"type": "reasoning", "id": "r"},
        *(call | {"call_id": id} for id in "ab"),
        *({"type": "function_call_output", "call_id": id, "output": id} for id in "ab"),
        {"role": "assistant", "content": "Done", "weight": 1, "refusal": None},
        {"role": "user", "content": "Thanks"},
    ]
    import_files(log, file_of({"messages": messages, "tools": TOOLS, "title": "T", "note": 1}, talk("no reply")))
    calls = [{"id": id, "type": "function", "function": {"name": "refund", "arguments": "{}"}} for id in "ab"]
    expected = [
        {"role": "system", "content": "Be brief"},
        {"role": "user", "content": "Refund"},
        {"role": "assistant", "tool_calls": calls},
        *({"role": "tool", "tool_call_id": id, "content": id} for id in "ab"),
        {"role": "assistant", "content": "Done", "weight": 1},
    ]
    assert exported(log, format="fine-tuning") == [{"messages": expected, "tools": TOOLS}]
    assert left_out(log) == {
        "messages that a provider would refuse": 1,
        "reasoning steps": 1,
        "messages after the last reply": 1,
    }


def left_out(log):
    return export_file(log, io.BytesIO(), format="fine-tuning").left_out


QUESTION, REPLY = {"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}


def test_a_sandbox_fork_is_no_example_unless_it_is_named(log):
    log.session("x").append(QUESTION)
    log.session("x").fork(id="trial", sandbox=True).append(REPLY)
    log.session("trial").fork(id="deeper")
    assert (exported(log, format="fine-tuning"), left_out(log)) == ([], {"sandbox forks": 2})
    assert exported(log, format="fine-tuning", ids=["trial"]) == [{"messages": [QUESTION, REPLY]}]


def test_anthropics_blocks_tools_and_system_prompt_are_translated(log):
    picture = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AA=="}}
    asking = [{"type": "thinking", "thinking": "Hm"}, {"type": "text", "text": "Wait"}]
    asking += [{"type": "tool_use", "id": id, "name": "f", "input": {"n": id}} for id in "ab"]
    answering = [
        {"type": "tool_result", "tool_use_id": "a", "content": "A"},
        {"type": "tool_result", "tool_use_id": "b", "content": [{"type": "text", "text": "B"}]},
        picture,
    ]
    messages = [QUESTION, {"type": "message", "role": "assistant", "content": asking}]
    messages += [{"role": "user", "content": answering}, REPLY]
    import_files(
        log, file_of({"system": "Be brief", "tools": [{"name": "f", "input_schema": {}}], "messages": messages})
    )
    calls = [{"id": id, "type": "function", "function": {"name": "f", "arguments": f'{{"n":"{id}"}}'}} for id in "ab"]
    expected = [
        {"role": "system", "content": "Be brief"},
        QUESTION,
        {"role": "assistant", "content": "Wait", "tool_calls": calls},
        *({"role": "tool", "tool_call_id": id, "content": id.upper()} for id in "ab"),
        {"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:image/png;base64,AA=="}}]},
        REPLY,
    ]
    tools = [{"type": "function", "function": {"name": "f", "parameters": {}}}]
    assert exported(log, format="fine-tuning") == [{"messages": expected, "tools": tools}]
    assert left_out(log) == {"reasoning steps": 1}


CALL = {
    "role": "assistant",
    "tool_calls": [{"id": "1", "type": "function", "function": {"name": "f", "arguments": ""}}],
}
SHOT = [{"type": "input_text", "text": "Taken"}, {"type": "input_image", "image_url": "data:,cat"}]
UNFIT = {
    "a part of type 'document'": [{"role": "user", "content": [{"type": "text", "text": "Sum"}, {"type": "document"}]}],
    "a part of type 'hosted_file'": [{"role": "user", "contents": [{"type": "hosted_file"}]}],
    "a part of type 'input_image' in a tool's result": [
        CALL,
        {"type": "function_call_output", "call_id": "1", "output": SHOT},
    ],
    "an item of type 'web_search_call'": [QUESTION, {"type": "web_search_call"}],
    "the role 'User'": [{"role": "User", "content": "Hi"}],
}


def test_a_reply_is_no_example_without_what_it_rests_on(log):
    import_files(log, file_of(*({"messages": [*messages, REPLY]} for messages in UNFIT.values())))
    assert exported(log, format="fine-tuning") == []
    assert left_out(log) == {f"sessions with {cause}": 1 for cause in UNFIT}


def test_an_example_may_end_with_a_call(log):
    import_files(log, file_of(example := {"messages": [QUESTION, CALL]}))
    assert exported(log, format="fine-tuning") == [example]


def test_a_reply_that_broke_off_is_not_taught(log, monkeypatch):
    log.session("x").append([QUESTION, REPLY, QUESTION, REPLY, QUESTION, REPLY])
    whole = convlog.Entry.of
    monkeypatch.setattr(convlog.Entry, "of", lambda event: whole(replace(event, interrupted=event.version in (2, 6))))
    assert exported(log, format="fine-tuning") == [{"messages": [QUESTION, REPLY | {"weight": 0}, QUESTION, REPLY]}]


def test_real_conversations_make_examples_that_a_provider_accepts(log, corpus):
    import_files(log, corpus / "chat", corpus / "chatgpt", corpus / "agent-framework/dotnet-durable-state.json")
    examples = exported(log, format="fine-tuning")
    assert len(examples) == len(list(log.sessions()))
    for example in examples:
        assert example["messages"][-1]["role"] == "assistant"
        assert objection(example["messages"][:-1]) is None  # the last may be a call, which is then what is taught


def test_markdown_shows_every_text_exactly_and_none_of_it_as_markup(log):
    hostile = "```\n# Heading <script>x</script> ![a](http://example.com/a) `b` *c*\n````"
    chat = log.session("<b>", user="[a](b)")
    chat.append({"role": "<i>", "content": hostile})
    chat.append({"role": "assistant", "tool_calls": [{"id": "1", "function": {"name": hostile, "arguments": "{}"}}]})
    chat.label(title=hostile)
    tokens = MarkdownIt().parse(written(log, format="markdown").decode())
    assert [token.content for token in tokens if token.type == "fence"] == [f"{hostile}\n", "{}\n"]
    assert {child.type for token in tokens for child in token.children or ()} == {"text"}
    assert [token.tag for token in tokens if token.type == "heading_open"] == ["h1", "h2", "h2"]


class Sizes(convlog.Table):
    name, kinds = "sizes", {"message-appended"}
    columns = {"text": str, "size": int, "day": date, "parts": list}

    def rows(self, event):
        yield {"text": event.reading.text, "size": -len(event.reading.text), "day": date(2025, 3, 4), "parts": ["é"]}

    def result(self, rows):
        return len(rows)


def table(log, name, **options):
    return list(csv.DictReader(io.StringIO(written(log, table=name, **options).decode("utf-8-sig"), newline="")))


def test_no_csv_cell_is_a_formula_and_numbers_stay_numbers(open_log):
    log, risky = open_log(projections=[Sizes]), ["=1+1", "+A1", "-A1", "@A1", "\t=1", "\r=1", " =1", "＝1"]
    log.session("=id").append(talk(*risky, 'a,"b"\n=c')["messages"])
    rows = table(log, "sizes")
    assert [row["text"] for row in rows] == [*(f"'{text}" for text in risky), 'a,"b"\n=c']
    assert list(rows[0].values()) == ["default", "'=id", "1", "'=1+1", "-4", "2025-03-04", '["é"]']


def test_a_forks_inherited_rows_come_once_unless_it_is_named(log):
    chat = log.session("x")
    chat.append({"role": "assistant", "tool_calls": [{"id": "1", "function": {"name": "f"}}]})
    chat.fork(id="y")
    for options in ({}, {"ids": ["y"]}):
        rows = [(row["session"], row["action"], row["status"]) for row in table(log, "audit", **options)]
        assert rows == [("x", "started", ""), ("x", "tool-called", "open"), ("y", "forked", "")]


@pytest.mark.parametrize("options", [{"table": "window"}, {"format": "csv"}, {"format": "markdown", "bare": True}])
def test_a_refused_export_is_not_put_on_record(log, options):
    log.session("x").append(talk("a")["messages"])
    with pytest.raises(convlog.InvalidInputError):
        written(log, **options)
    assert list(log.actions()) == []


def test_an_empty_choice_of_sessions_does_not_export_them_all(log):
    log.session("x").append(talk("private")["messages"])
    with pytest.raises(convlog.InvalidInputError, match="ids is empty"):
        written(log, ids=(id for id in ()))
    assert list(log.actions()) == []


def test_an_export_from_python_is_put_on_record(log):
    log.session("x", user="alice").append(talk("a")["messages"])
    written(log, user="alice", actor="support", reason="ticket")
    assert [(a.action, a.user, a.actor, a.reason) for a in log.actions()] == [("export", "alice", "support", "ticket")]


def test_a_fine_tuning_example_keeps_the_picture_that_a_reply_is_about(log):
    parts = [{"type": "input_text", "text": "What is it?"}, {"type": "input_image", "image_url": "data:,cat"}]
    log.session("x").append([{"role": "user", "content": parts}, {"role": "assistant", "content": "A cat"}])
    assert exported(log, format="fine-tuning")[0]["messages"][0]["content"] == [
        {"type": "text", "text": "What is it?"},
        {"type": "image_url", "image_url": {"url": "data:,cat"}},
    ]


def test_markdown_shows_or_names_each_agent_framework_part(log):
    parts = [
        {"type": "text", "text": "See"},
        {"type": "uri"},
        {"type": "function_result", "call_id": "", "result": "7up"},
    ]
    log.session("x").append({"role": "user", "contents": parts})
    page = written(log, format="markdown")
    assert b"With uri." in page and b"7up" in page
