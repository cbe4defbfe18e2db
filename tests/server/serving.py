"""The real server on a thread, and a conversation that has a little of everything."""

import html
import re
import subprocess
import sys
import threading
from contextlib import contextmanager

import pytest
import uvicorn

from convlog import server
from lib.model import Model, Reply
from support.messages import assistant, user
from support.workers import heed_ctrl_c

on_both_stores = pytest.mark.parametrize("site", ["sqlite", "postgres"], indirect=True)

ODD_IDS = [
    "a/b",
    "/",
    "..",
    ".",
    "a//b/../c",
    "100%",
    "%2F",
    "~2F",
    "nul\0",
    "退款/订单 7",
    "a+b c&d=e#f?",
    "two\nlines",
]


def bearer(secret):
    return {"Authorization": f"Bearer {secret}"}


def text_of(response):
    """A page's words, with single spaces between them."""
    bare = re.sub(r"</?(a|b|bdi|code|mark)\b[^>]*>", "", response.text)
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", bare)).split())


@contextmanager
def serving(log, **options):
    """Gives the server's address and its application."""
    with server.listen("127.0.0.1", 0) as listener:
        hosts = server.host_names("127.0.0.1", listener.getsockname()[1])
        app = server.create_app(log, hosts=hosts, **options)
        running = uvicorn.Server(uvicorn.Config(app, log_config=None, access_log=False, ws="none"))
        thread = threading.Thread(target=running.run, args=[[listener]])
        thread.start()
        try:
            yield f"http://{hosts[0]}", app
        finally:
            running.should_exit = True
            thread.join()


@contextmanager
def started(url, *words):
    """The command as a process of its own, with both of its outputs in `stdout`."""
    command = [sys.executable, "-m", "convlog", "--url", url, *words]
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(command, preexec_fn=heed_ctrl_c, **output) as process:
        try:
            yield process
        finally:
            process.kill()


def converse(log, id="order-7", name="alice", word="parcel", fork="retry"):
    """Every piece of text that it stores has `word` in it. The first answer is at version 4, and its call at 3."""
    chat = log.session(id, user=name)
    chat.append(
        {"role": "system", "content": f"Rules {word}"}, user(f"Where is my {word}"), actor=word, meta={word: word}
    )
    with Model() as model:
        model.say(Reply(f"Looking {word}", calls=[(word, {word: word})]))
        client = chat.record(model.client(), purpose=word)
        reply = client.chat.completions.create(model=word, messages=chat.window(), user=word).choices[0].message
    chat.append({"role": "tool", "tool_call_id": reply.tool_calls[0].id, "content": f"Found {word}"})
    chat.remember({word: f"Old {word}"})
    chat.remember({word: f"New {word}"}, about=2, actor=word)
    chat.reduce(2, f"Summary {word}")
    chat.append(assistant(f"Mistake {word}"))
    chat.undo()
    chat.append({"role": word, "content": [{"type": word, "image_url": {"url": "/planted"}}]})
    chat.label(title=f"Title {word}")
    chat.emit("shop.feedback", {word: word})
    chat.request_approval(word, {word: word}, id=word, reason=word)
    chat.fork(at=2, id=fork, sandbox=True).append(assistant(f"Otherwise {word}"))
    return chat


def with_experiment(log, name="cheap/er"):
    """Two recorded calls, whose first answer is at version 3, and an experiment in which the second fails."""
    chat = log.session("tried", user="alice")
    with Model() as model:
        for question, answer in (("Where?", "Oslo"), ("When?", "Friday")):
            chat.append(user(question))
            model.say(Reply(answer))
            chat.record(model.client()).chat.completions.create(model="gpt-4o", messages=chat.window())
        model.say(Reply("Oslo"), Reply("Oslo"))  # alike, since the calls are sent in any order
        options = {"model": "gpt-4o-mini", "check": lambda old, new: old.replies == new.replies, "concurrency": 1}
        log.experiment(model.client(), name=name, sessions="tried", **options)
    return chat
