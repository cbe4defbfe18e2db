from msgspec.structs import replace

import convlog
from support.messages import user


def calling(*ids):
    calls = [
        {"id": id, "type": "function", "function": {"name": "look", "arguments": f'{{"for": "{id}"}}'}} for id in ids
    ]
    return {"role": "assistant", "content": None, "tool_calls": calls}


def result(id):
    return {"role": "tool", "tool_call_id": id, "content": f"found {id}"}


def ask(client, *messages, **more):
    """Text stands for a user's message."""
    messages = [user(message) if isinstance(message, str) else message for message in messages]
    return client.chat.completions.create(model="small", messages=messages, **more)


def start(client, api, text, **more):
    if api == "chat":
        return ask(client, text, **more)
    return client.responses.create(model="small", input=text, **more)


def word(chunk):
    """The text that a chunk of either API adds."""
    if hasattr(chunk, "choices"):
        return "".join(choice.delta.content or "" for choice in chunk.choices)
    return chunk.delta if chunk.type == "response.output_text.delta" else ""


def texts(chat):
    return [convlog.read_message(message).text for message in chat.messages()]


def kinds(chat):
    return [event.kind for event in chat.events()]


def stored(chat):
    """All that its events hold, but for times, whose digits could pass for a secret's."""
    return repr([event.message if hasattr(event, "raw") else replace(event, micros=0) for event in chat.events()])
