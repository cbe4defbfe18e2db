"""A call through each SDK's real client gets a cost."""

from decimal import Decimal

import pytest
from sdk_steps import each_sync_sdk, streamed_or_not

from support.messages import user


@each_sync_sdk
@streamed_or_not
def test_a_call_is_priced_from_the_counts_in_its_response(open_log, model, sdk, stream):
    chat = open_log(prices={"small": {"input": 1, "output": 1000}}).session()
    sdk.say(chat.record(sdk.client(model)), "Hi", stream)
    call = chat.call()
    assert call.cost == Decimal(call.usage.input + 1000 * call.usage.output) / 10**6 > 0


@pytest.mark.parametrize(("name", "priced"), [("gpt-4o-mini", True), ("small", False)])
def test_a_listed_model_is_priced_by_default(chat, model, name, priced):
    chat.record(model.client()).chat.completions.create(model=name, messages=[user("Hi")])
    assert bool(chat.call().cost) == priced
