"""Short ways to write messages in tests."""


def system(text="Be brief."):
    return {"role": "system", "content": text}


def user(text="Hi"):
    return {"role": "user", "content": text}


def assistant(text="Hello"):
    return {"role": "assistant", "content": text}


def calling(*ids, names=()):
    tools = names or ["look_up"] * len(ids)
    calls = [
        {"id": id, "type": "function", "function": {"name": tool, "arguments": "{}"}}
        for id, tool in zip(ids, tools, strict=True)
    ]
    return {"role": "assistant", "content": None, "tool_calls": calls}


def result(id, text="done"):
    return {"role": "tool", "tool_call_id": id, "content": text}


def numbered(count, start=1):
    return [user(str(number)) for number in range(start, start + count)]


def summary(text):
    return user(f"Summary of the conversation so far:\n{text}")


def nested(levels):
    value = "core"
    for _ in range(levels):
        value = [value]
    return value
