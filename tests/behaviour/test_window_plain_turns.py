"""A window takes plain turns without grouping them, which must never change what it holds."""

import random

import msgspec

from convlog.domain import window
from convlog.domain.events import MessageAppended

CALL = {"id": "c", "type": "function", "function": {"name": "look", "arguments": "{}"}}
RESULT = {"type": "tool_result", "tool_use_id": "u", "content": "found"}
ASKED, ANSWERED = {"role": "user", "content": "Why?"}, {"role": "assistant", "content": "Because."}
STEPS = [
    *[[ASKED, ANSWERED]] * 6,
    [ASKED],
    [ANSWERED],
    [{"role": "system", "content": "Be brief."}],
    [{"role": "assistant", "content": ""}],
    [{"type": "reasoning", "id": "rs", "summary": []}],
    [{"role": "assistant", "tool_calls": [CALL]}],
    [{"role": "tool", "tool_call_id": "c", "content": "found"}],
    [
        {"role": "assistant", "content": [{"type": "tool_use", "id": "u", "name": "look", "input": {}}]},
        {"role": "user", "content": [RESULT, {"type": "text", "text": "And then?"}]},
    ],
]


def test_a_window_is_the_same_as_with_a_token_limit_that_it_never_reaches():
    """With a token limit, every message goes through the grouping."""
    chance = random.Random(0)
    for _ in range(1500):
        said = [message for step in chance.choices(STEPS, k=chance.randrange(8)) for message in step]
        raws = [msgspec.Raw(msgspec.json.encode(message | {"id": f"m{n}"})) for n, message in enumerate(said)]
        items = [window.to_item(MessageAppended(raw=raw, version=n)) for n, raw in enumerate(raws, 1)][::-1]
        through, last = chance.choice([0, chance.randint(0, len(said))]), chance.choice([None, *range(10)])
        given = ([], "Earlier." if through else None, through, items, last)
        assert window.select(*given, None, len) == window.select(*given, 10**6, len), (said, through, last)
