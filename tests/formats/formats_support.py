"""Small files in each format, and ways to look at what became of them."""

import io
import json

from convlog.formats import export_file
from support.provider import objection
from support.samples import texts

TOOLS = [{"type": "function", "function": {"name": "refund"}}]


def talk(*texts, **fields):
    return {"messages": [{"role": "user", "content": text} for text in texts], **fields}


def file_of(*records):
    return io.BytesIO(b"".join((r if isinstance(r, bytes) else json.dumps(r).encode()) + b"\n" for r in records))


def written(log, **options):
    export_file(log, file := io.BytesIO(), **options)
    return file.getvalue()


def exported(log, **options):
    return [json.loads(line) for line in written(log, **options).splitlines()]


def versions(log):
    return {info.id: info.version for info in log.sessions()}


def branches(log):
    return sorted(texts(log.session(info.id)) for info in log.sessions())


def spelled(log):
    return ["".join(branch) for branch in branches(log)]


def node(parent, text, role="user", time=None, **more):
    content = text if isinstance(text, dict) else {"content_type": "text", "parts": [text]}
    return {"parent": parent, "message": {"author": {"role": role}, "content": content, "create_time": time, **more}}


def chatgpt(*paths, id="chat", **fields):
    """Each letter is a message, with that id. The first path is the one that the user last saw."""
    mapping = {"root": {"message": None, "parent": None}}
    for path in paths:
        mapping |= {word: node(parent, word) for parent, word in zip(["root", *path], path, strict=False)}
    return {"id": id, "mapping": mapping, "current_node": paths[0][-1], **fields}


def assert_continuable(chat):
    for last in (None, 1, 2, 3, 5):
        window = chat.window(last)
        assert objection([*window, {"role": "user", "content": "And then?"}]) is None
        assert all(m.get("content") is not None or m.keys() & {"tool_calls", "contents", "type"} for m in window)
