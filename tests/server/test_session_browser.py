"""The pages of one session, in the system's Chromium."""

import pytest
from playwright.sync_api import expect
from serving import converse
from test_browser import browser, page, visitor  # noqa: F401

from support.messages import assistant, numbered, user


@pytest.fixture
def reader(page):  # noqa: F811
    return page


def test_sliding_back_to_the_end_shows_the_memory_now_and_keeps_the_fork_form(reader, tenant):
    tenant.session("s", user="alice").append(numbered(2))
    tenant.remember("alice", {"city": "Oslo"})
    reader.goto("/sessions/s")
    reader.get_by_label("The fork's id").fill("kept")
    reader.get_by_role("checkbox").uncheck()
    reader.get_by_role("slider").press("ArrowLeft")
    expect(reader.locator("#memory")).to_contain_text("Nothing was known")
    reader.get_by_role("slider").press("End")
    expect(reader.locator("#memory")).to_contain_text("Oslo")
    reader.get_by_role("button", name="Fork from v2").click()
    reader.wait_for_url("/sessions/kept")
    assert not tenant.session("kept").info().sandbox


def test_a_long_message_opens_in_place_and_later_opens_at_the_top(reader, tenant):
    tenant.session("s").append(*numbered(150), user("word " * 1000 + "to eve@example.org"))
    reader.goto("/sessions/s")
    expect(reader.locator("#v151 .bubble")).not_to_contain_text("eve@", use_inner_text=True)
    reader.locator("#v151").get_by_text("more characters").click()
    expect(reader.locator("#v151 .bubble")).to_contain_text("word to eve@example.org", use_inner_text=True)
    reader.goto("/sessions/s?to=59")
    reader.get_by_role("link", name="Later").click()
    expect(reader.locator("#v60")).to_be_in_viewport()


def test_a_double_click_on_fork_from_a_message_makes_one_fork_there(reader, tenant):
    (chat := tenant.session("s")).append(numbered(4))
    reader.goto("/sessions/s")
    reader.locator("#v2").get_by_role("link", name="Fork from here").click()
    reader.get_by_role("button", name="Fork from v2").dblclick()
    expect(reader.locator(".title")).to_contain_text("forked from s at v2")
    assert len(chat.family()) == 2


def test_a_reviewer_leaves_feedback_and_withdraws_it(reader, tenant):
    tenant.session("s").append(user(), assistant())
    reader.goto("/sessions/s")
    message = reader.locator("#v2")
    message.get_by_text("Feedback").click()
    message.get_by_label("Comment").fill("Too curt")
    message.get_by_role("button", name="Bad").click()
    expect(message.locator(".feedback")).to_contain_text("rating 0 by reviewer Too curt")
    message.get_by_text("Feedback").click()
    message.get_by_role("button", name="Withdraw mine").click()
    expect(message.locator(".feedback")).to_have_count(0)
    assert tenant.feedback(session="s") == []


def test_on_a_phone_nothing_falls_off_the_screen_and_the_first_difference_is_in_view(reader, tenant):
    converse(tenant, word="x" * 100)
    reader.set_viewport_size({"width": 390, "height": 1000})
    beyond = "all => all.filter(e => e.checkVisibility() && e.getBoundingClientRect().right > 390).length"
    for tab in ("", "/calls", "/calls/3", "/audit", "/forks", "/compare/retry"):
        reader.goto(f"/sessions/order-7{tab}")
        assert reader.locator("main :not(thead *)").evaluate_all(beyond) == 0, tab
    for side in ("left", "right"):
        expect(reader.locator(f"#{side} .message").first).to_be_in_viewport()
