import json

from support.messages import assistant, calling, result, user


def trail(chat, *columns):
    return [tuple(row[column] for column in columns) for row in chat.view("audit") if row["action"].startswith("tool")]


def test_the_trail_says_who_did_what_and_when(log):
    chat = log.session("chat")
    chat.append(user("Hi"), actor="web")
    chat.assign("alice", actor="login")
    chat.remember({"name": "Alice"}, about=1, actor="bot")
    chat.forget("name", actor="alice")
    chat.reduce(1, "A greeting.", actor="job")
    chat.label(title="Hello")
    chat.emit("shop.feedback", {"up": True}, about=1)
    chat.claim("approval")
    fork = chat.fork(id="fork", actor="qa")
    fork.clear(actor="qa")
    rows = fork.view("audit")
    assert [(row["action"], row["actor"], row["detail"], row["about"]) for row in rows] == [
        ("started", None, "anonymous", None),
        ("message-appended", "web", "Hi", None),
        ("assigned", "login", "to alice", None),
        ("profile-updated", "bot", 'name = "Alice"', 1),
        ("profile-updated", "alice", "forgot name", None),
        ("reduced", "job", "A greeting.", 1),
        ("labelled", None, 'title = "Hello"', None),
        ("shop.feedback", None, '{"up":true}', 1),
        ("claimed", None, "approval", None),
        ("forked", "qa", "from chat", 8),
        ("retracted", "qa", "all messages", 0),
    ]
    assert [(row["session"], row["time"]) for row in rows] == [(event.session, event.time) for event in fork.events()]
    assert (rows[1]["status"], chat.view("audit")[1]["status"]) == ("retracted", None)


def test_calls_are_answered_or_open_and_a_stray_result_is_unmatched(chat):
    chat.append(calling("a", "b", names=["book", "pay"]), result("b"), user("Well?"), result("z"), assistant())
    assert trail(chat, "action", "tool", "status", "about") == [
        ("tool-called", "book", "open", None),
        ("tool-called", "pay", "answered", None),
        ("tool-answered", "pay", None, 1),
        ("tool-answered", None, "unmatched", None),
    ]
    assert trail(chat.at(1), "status") == [("open",), ("open",)]


def test_a_repeated_id_is_answered_at_the_nearest_open_call(chat):
    chat.append(calling("x", names=["old"]), user(), calling("x", names=["new"]), result("x"))
    assert trail(chat, "tool", "status") == [("old", "open"), ("new", "answered"), ("new", None)]


def test_undoing_a_result_opens_its_call_again_and_undoing_the_call_closes_it(chat):
    chat.append(calling("a"), result("a"))
    chat.undo()
    assert trail(chat, "status") == [("open",), ("retracted",)]
    chat.undo()
    chat.append(result("a"))
    assert trail(chat, "status") == [("retracted",), ("retracted",), ("unmatched",)]


def test_parallel_calls_without_ids_are_answered_in_order_even_after_an_undo(chat):
    chat.append(calling("", "", names=["first", "second"]), result(""))
    chat.undo()
    chat.append(result(""), result(""))
    assert trail(chat, "tool", "status")[2:] == [("first", "retracted"), ("first", None), ("second", None)]


def test_calls_are_found_in_responses_items_and_agent_framework_messages(chat):
    chat.append(
        {"type": "function_call", "call_id": "a", "name": "book", "arguments": '{"seat": 1}'},
        {"type": "function_call_output", "call_id": "a", "output": "booked"},
        {"role": "assistant", "contents": [{"$type": "functionCall", "callId": "b", "name": "pay", "arguments": {}}]},
        {"role": "tool", "contents": [{"$type": "functionResult", "callId": "b", "result": {"paid": True}}]},
    )
    assert trail(chat, "tool", "detail", "status") == [
        ("book", '{"seat": 1}', "answered"),
        ("book", "booked", None),
        ("pay", "{}", "answered"),
        ("pay", '{"paid":true}', None),
    ]


def test_each_result_in_the_support_conversations_is_paired_with_the_tool_that_it_names(log, corpus):
    for line in (corpus / "chat/tau-bench-airline.jsonl").read_bytes().splitlines():
        messages, chat = json.loads(line)["messages"], log.session()
        chat.append(messages)
        paired = [(row["tool"], row["about"]) for row in chat.view("audit") if row["action"] == "tool-answered"]
        assert paired == [(each["name"], before) for before, each in enumerate(messages) if each["role"] == "tool"]
