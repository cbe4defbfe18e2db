"""Records calls from their bytes, with no model and no socket."""

import json

import convlog


def record(chat, request, response, *, path="/v1/responses", status=200, **options):
    """Returns the call's version."""
    recorder = convlog.CallRecorder(
        chat, path, json.dumps({"model": "small"} | request, ensure_ascii=False).encode(), **options
    )
    version = recorder.begin()
    recorder.respond(status)
    recorder.feed(json.dumps(response).encode())
    recorder.finish()
    return version


def answer(chat, text, tokens=10, thoughts=0, **settings):
    """A call that sends the window. Its reply has `thoughts` items before its text, and uses twice `tokens`."""
    items = [{"type": "reasoning", "id": f"rs_{text}{number}", "summary": []} for number in range(thoughts)]
    items.append({"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}]})
    usage = (
        {"input_tokens": tokens, "output_tokens": tokens, "total_tokens": 2 * tokens, "cost": 0.25} if tokens else None
    )
    return record(chat, {"input": chat.window()} | settings, {"model": "small", "output": items, "usage": usage})
