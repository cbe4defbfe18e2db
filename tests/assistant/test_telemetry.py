import asyncio
import json
import subprocess
import sys

import pytest
from opentelemetry import trace
from people import Profile, found

import convlog
from convlog.assistant import Assistant, ToolRun
from lib.model import Raw
from support.messages import user

SECRET = "Zebedee"


def talk(chat, model):
    model.say(f"Hello {SECRET}", found(SECRET, name=SECRET), Raw(429, {"error": {"message": SECRET}}))
    helper = Assistant(model.client(), model="m", memory=Profile, options={"temperature": 0})
    helper.turn(chat, f"I'm {SECRET}", on_text=len)
    with ToolRun(chat, "look", {"name": SECRET}, call_id="c1") as run:
        run.result = SECRET
    with pytest.raises(KeyError), ToolRun(chat, "fail"):
        raise KeyError(SECRET)
    with pytest.raises(convlog.ModelError):
        helper.turn(chat, SECRET)


def test_appends_calls_and_tools_join_the_callers_trace_and_events_carry_its_id(spans, chat, model, open_log):
    with trace.get_tracer("app").start_as_current_span("request") as request:
        talk(chat, model)
        fork = chat.fork()
    id = request.get_span_context().trace_id
    assert {span.context.trace_id for span in spans()} == {id}
    assert {event.trace for event in open_log().session(fork.id).events()} == {f"{id:032x}"}

    answer, extraction, refused = spans("chat m")
    assert (answer.kind, answer.parent.span_id) == (trace.SpanKind.CLIENT, request.get_span_context().span_id)
    assert (
        dict(answer.attributes).items()
        >= {
            "gen_ai.operation.name": "chat",
            "gen_ai.provider.name": "openai",
            "gen_ai.conversation.id": "chat",
            "gen_ai.request.model": "m",
            "gen_ai.request.temperature": 0,
            "gen_ai.response.finish_reasons": ("stop",),
            "gen_ai.usage.output_tokens": 2,
            "server.address": "127.0.0.1",
        }.items()
    )
    assert extraction.attributes["convlog.purpose"] == "memory"
    looked, failed = spans("execute_tool")
    assert (looked.name, looked.attributes["gen_ai.tool.call.id"]) == ("execute_tool look", "c1")
    errors = [span.attributes["error.type"] for span in spans() if not span.status.is_ok]
    assert (errors, failed.status.is_ok, refused.status.is_ok) == (["KeyError", "429"], False, False)
    within = [span.attributes["convlog.kinds"] for span in spans("convlog.append") if span.parent == looked.context]
    assert within == [("tool-started",), ("tool-finished",)]


def test_spans_hold_no_words_by_default(spans, chat, model):
    talk(chat, model)
    exported = "".join(span.to_json() for span in spans())
    assert ("execute_tool" in exported, SECRET in exported, "alice" in exported) == (True, False, False)


def test_content_is_added_on_request(spans, chat, model, monkeypatch):
    monkeypatch.setenv("CONVLOG_TRACE_CONTENT", "true")
    talk(chat, model)
    answer, tool = spans("chat")[0].attributes, spans("execute_tool")[0].attributes
    assert json.loads(answer["gen_ai.input.messages"])[-1]["parts"] == [{"type": "text", "content": f"I'm {SECRET}"}]
    assert json.loads(answer["gen_ai.output.messages"])[0]["finish_reason"] == "stop"
    assert (json.loads(tool["gen_ai.tool.call.arguments"]), tool["gen_ai.tool.call.result"]) == (
        {"name": SECRET},
        SECRET,
    )


def test_concurrent_tasks_keep_their_own_traces(spans, url, log, model):
    async def one(twin, client, id):
        with trace.get_tracer("app").start_as_current_span(id) as span:
            async with ToolRun(twin.session(id), "ask"):
                await Assistant(client, model="m").aturn(twin.session(id), "Hi", on_text=len)
            assert trace.get_current_span() is span
        return f"{span.get_span_context().trace_id:032x}"

    async def scenario():
        async with convlog.aio.open(url) as twin, model.async_client() as client:
            return await asyncio.gather(*(one(twin, client, id) for id in "abc"))

    ids = asyncio.run(scenario())
    assert [{event.trace for event in log.session(id).events()} for id in "abc"] == [{id} for id in ids]


def test_a_refused_append_is_an_error_span_and_redaction_leaves_trace_ids_alone(spans, log, chat):
    chat.append(user("Hi"))
    with pytest.raises(convlog.ConflictError):
        chat.append(user("Hi"), expect=0)
    assert spans()[-1].attributes["error.type"] == "ConflictError"
    assert log.redact(next(chat.events()).trace[:12], user="alice").events == 0


def test_with_no_tracer_nothing_is_imported_and_events_carry_no_id(sqlite_url):
    program = (
        "import sys, convlog; chat = convlog.open(sys.argv[1]).session(); chat.append({'role': 'user'});"
        "print({e.trace for e in chat.events()}, {'opentelemetry', 'openai', 'convlog.assistant'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program, sqlite_url], text=True) == "{None} set()\n"
