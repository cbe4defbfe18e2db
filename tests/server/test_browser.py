"""The inspector in the system's Chromium."""

import json
import os
import shutil
import zipfile
from contextlib import ExitStack
from itertools import pairwise

import pytest
from playwright.sync_api import expect, sync_playwright
from serving import ODD_IDS, converse, started, with_experiment
from tls import TlsProxy

import convlog
from convlog.server.inspector.links import key_of
from lib.intruder import intrude, stream_of
from support.messages import user

MARKUP = """"'></title></pre><img src=/planted onerror=alert(1)><script>alert(1)</script>{{7*7}}![](/planted)"""
TOO_WIDE = """() => [document.documentElement, ...document.querySelectorAll(".scroll")]
    .filter(each => each.scrollWidth > each.clientWidth).map(each => each.innerText.slice(0, 40))"""
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@pytest.fixture(scope="module")
def browser():
    program = os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("chromium-browser")
    assert program, "install Chromium, or set CHROMIUM to its path"
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=QUIET)


@pytest.fixture
def visitor(browser, site):
    """A page on which any script error, dialog, breach of the policy or request to elsewhere fails the test."""
    with browser.new_context(base_url=site.address) as context:
        page, faults = context.new_page(), []
        page.requests = []
        page.on("request", lambda request: page.requests.append(request))
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        yield page
        urls = [request.url for request in page.requests]
        assert faults + [u for u in urls if not u.startswith(site.address) or u == f"{site.address}/planted"] == []


@pytest.fixture
def page(visitor, tenant):
    visitor.goto(f"/sign-in#{tenant.create_token('reviewer', 'admin')}", wait_until="commit")
    visitor.wait_for_url("/")
    return visitor


def test_a_sign_in_link_leaves_its_secret_in_no_address_or_referrer(visitor, tenant):
    secret = tenant.create_token("reviewer")
    visitor.goto(f"/sign-in#{secret}", wait_until="commit")
    expect(visitor.get_by_role("heading", name="Sessions", exact=True)).to_be_visible()
    history = visitor.context.new_cdp_session(visitor).send("Page.getNavigationHistory")["entries"]
    assert [entry["url"] for entry in history if secret in entry["url"]] == []
    assert [r.url for r in visitor.requests if secret in r.url or r.headers.get("referer")] == []
    visitor.get_by_role("button", name="Sign out").click()
    assert visitor.goto("/").status == 401


def test_signing_in_by_hand_returns_to_the_page_that_was_asked_for(visitor, tenant):
    converse(tenant)
    visitor.goto("/sessions/order-7?v=2")
    visitor.get_by_label("Token").fill(tenant.create_token("reviewer"))
    visitor.keyboard.press("Enter")
    expect(visitor.locator("#position")).to_contain_text("2 of")
    expect(visitor.get_by_role("button", name="Fork from")).to_have_count(0)


def test_the_slider_moves_the_chat_window_memory_and_address_by_keyboard(page, tenant):
    converse(tenant)
    page.goto("/sessions/order-7")
    expect(page.locator(".retracted")).to_contain_text("Mistake parcel")
    expect(page.locator(".summary")).to_contain_text("Summary parcel")
    expect(page.locator("#memory")).to_contain_text("New parcel")

    page.get_by_role("slider").focus()
    for key in ["Home", *["ArrowRight"] * 7]:
        page.keyboard.press(key)
    page.wait_for_url("/sessions/order-7?v=7")
    for _ in ("as slid to", "as loaded"):
        expect(page.locator("#memory")).to_contain_text("Old parcel")
        expect(page.locator("#window")).to_contain_text("Where is my parcel")
        expect(page.locator(".chat .message").last).to_contain_text("Found parcel")
        page.reload()


def test_the_slider_and_signing_in_work_with_scripts_off(browser, site, tenant):
    converse(tenant)
    with browser.new_context(base_url=site.address, java_script_enabled=False) as context:
        page = context.new_page()
        page.goto("/")
        page.get_by_label("Token").fill(tenant.create_token("reviewer"))
        page.keyboard.press("Enter")
        page.get_by_role("link", name="Title parcel").last.click()
        page.get_by_role("slider").press("Home")
        page.get_by_role("button", name="Go").click()
        expect(page.locator("#window")).to_contain_text("nothing to send")


def test_a_fact_leads_to_its_message_and_an_answer_to_its_request(page, tenant):
    chat = converse(tenant)
    page.goto("/users/alice")
    page.get_by_role("link", name="from message v2").click()
    expect(page.locator(":target")).to_contain_text("Where is my parcel")
    page.locator("#v4").get_by_role("link", name="Exact request").click()
    expect(page.locator(".message.system")).to_contain_text("Rules parcel")
    assert page.locator("#raw").text_content().encode() == chat.call(4).request


def test_a_fork_made_from_the_past_is_drawn_and_compared(page, tenant):
    converse(tenant)
    page.goto("/sessions/order-7?v=6")
    page.get_by_label("The fork's id").fill("另一个/way")
    page.get_by_role("button", name="Fork from v6").click()
    page.get_by_role("link", name="Forks").click()
    expect(page.locator(".branch svg")).to_have_count(3)
    page.locator(".branch", has_text="retry").get_by_role("link", name="Compare").click()
    expect(page.locator("#shared")).to_contain_text("The same through v2")
    expect(page.locator("#left")).to_contain_text("Found parcel")
    expect(page.locator("#right")).to_contain_text("Otherwise parcel")
    [event] = tenant.session("另一个/way").events(after=6)
    assert (event.actor, event.sandbox is not None) == ("reviewer", True)


def test_downloaded_evidence_verifies_and_so_does_the_log(page, tenant, signing_key):
    converse(tenant)
    page.goto("/sessions/order-7")
    with page.expect_download() as evidence:
        page.get_by_role("button", name="Download evidence").click()
    with evidence.value.path().open("rb") as file:
        assert convlog.verify_evidence(file, signing_key.public).events == tenant.session("order-7").version + 1
    page.goto("/users/alice")
    with page.expect_download() as archive:
        page.get_by_role("button", name="Export").click()
    assert zipfile.ZipFile(archive.value.path()).testzip() is None
    page.get_by_role("link", name="Status").click()
    page.get_by_role("button", name="Verify now").click()
    expect(page.locator("#verification h2")).to_have_text("Verified")
    assert [action.actor for action in tenant.actions() if action.action == "export"] == ["reviewer"] * 2


def test_links_reach_a_session_of_any_id(page, tenant):
    for number, id in enumerate(ODD_IDS):
        tenant.session(id, user=id).append(user(f"Number {number}."))
    page.reload()
    addresses = page.locator("td a").evaluate_all("links => links.map(link => link.href)")[::-1]
    assert len(addresses) == 2 * len(ODD_IDS)
    for number, (person, session) in enumerate(zip(addresses[::2], addresses[1::2], strict=True)):
        assert f"Number {number}." in page.request.get(session).text()
        assert session.rpartition("/")[2] in page.request.get(person).text()


def test_markup_in_every_field_stays_text_on_every_page(visitor, tenant):
    log, page, key = tenant.for_tenant(tenant.tenant + MARKUP), visitor, key_of(MARKUP)
    converse(log, id=MARKUP, name=MARKUP, word=MARKUP, fork=MARKUP + "2").append(user("\u202eright\0"))
    with_experiment(log, MARKUP)
    log.hold(user=MARKUP, actor=MARKUP, reason=MARKUP)
    page.goto(f"/sign-in#{log.create_token(MARKUP, 'admin')}", wait_until="commit")
    page.wait_for_url("/")
    tabs = ["/calls", "/calls/5", "/audit", "/events/2", "/forks", f"/compare/{key}2", "2", "-missing", ""]
    query = key.replace("~", "%")
    paths = [f"/?user={query}", f"/search?q={query}&user={query}", f"/users/{key}", "/approvals", "/record"]
    paths += ["/users", "/record/holds", "/status", "/experiments", f"/experiments/{key}"]
    for path in [*paths, *(f"/sessions/{key}{tab}" for tab in tabs)]:
        page.goto(path)
        assert "<script>alert(1)</script>{{7*7}}" in page.locator("main").inner_text(), path
        assert page.locator("body :is(script, img:not(.brand img), [onerror])").count() == 0, path
    page.get_by_role("slider").press("ArrowLeft")
    page.get_by_role("slider").press("End")
    expect(page.locator(".chat")).to_contain_text("\\u202eright\\u0000")


def test_pages_fit_a_phone_and_follow_its_dark_setting(page, tenant):
    converse(tenant, word="x" * 200), with_experiment(tenant, "x")
    tenant.catch_up("usage"), tenant.hold(user="alice", reason="x" * 200)
    page.set_viewport_size({"width": 390, "height": 800})
    page.emulate_media(color_scheme="dark")
    paths = ["/", "/users/alice", "/search?q=where", "/approvals", "/record", "/record/holds", "/experiments"]
    paths += ["/experiments/x", *(f"/sessions/order-7{tab}" for tab in ("", "/forks", "/calls/5")), "/status"]
    for path in paths:
        assert page.goto(path).ok, path
        assert page.evaluate(TOO_WIDE) == [], path
    labels = page.locator(".chart g text:visible").evaluate_all("all => all.map(each => each.getBoundingClientRect())")
    assert len(labels) > 2 and all(left["right"] < right["left"] for left, right in pairwise(labels))
    expect(page.locator("body")).to_have_css("background-color", "rgb(15, 19, 25)")
    page.set_viewport_size({"width": 420, "height": 800})  # just wide enough for the slider's words on one line
    page.goto("/sessions/order-7")
    assert page.get_by_role("slider").bounding_box()["width"] >= 200


@pytest.mark.parametrize("site", ["postgres"], indirect=True)
def test_two_processes_behind_tls_share_sign_ins_forms_and_verdicts(browser, site, tenant, tmp_path, monkeypatch):
    """Each form is drawn by one process and sent to the other. The store is keyed."""
    chat, pair = converse(tenant), convlog.generate_signing_key()
    chat.request_approval("email", {"body": "Long " * 200 + "ending"}, id="two\nlines")
    (key_file := tmp_path / "signing.key").write_text(pair.private)
    monkeypatch.setenv("CONVLOG_KEY", site.key)
    monkeypatch.setenv("CONVLOG_COOKIE_SECRET", convlog.generate_key())
    with ExitStack() as stack:
        proxy = stack.enter_context(TlsProxy(tmp_path))
        words = ["serve", "--port", "0", "--json", "--allow-host", proxy.host, "--signing-key", str(key_file)]
        processes = [stack.enter_context(started(site.url, *words)) for _ in range(2)]
        context = stack.enter_context(browser.new_context(base_url=f"https://{proxy.host}", ignore_https_errors=True))
        page = context.new_page()
        proxy.readers, proxy.writers = (json.loads(each.stdout.readline())["url"][7:] for each in processes)

        page.goto("/approvals#main")
        for token in ("mistyped", tenant.create_token("dana", "review")):
            page.get_by_label("Token").fill(token)
            with page.expect_navigation():
                page.keyboard.press("Enter")
        page.wait_for_url("/approvals#main")
        assert [(each["secure"], each["httpOnly"]) for each in context.cookies()] == [(True, True)] * 2

        card = page.locator(".approval", has_text="email")
        expect(card).not_to_contain_text("ending", use_inner_text=True)
        card.get_by_text("more characters").click()
        expect(card).to_contain_text("ending", use_inner_text=True)
        card.get_by_label("Comment").press("Enter")  # which must not press the first button, Deny
        card.get_by_role("button", name="Approve").click()
        expect(card).to_have_count(0)
        assert chat.approval("two\nlines").status == "approved"

        page.goto(f"{site.address}/sign-in")  # to a browser, another site
        page.set_content(f'<a href="https://{proxy.host}/users/alice">From a ticket</a>')
        page.get_by_role("link").click()
        with page.expect_download() as evidence:
            page.get_by_role("button", name="Download evidence").click()
        with evidence.value.path().open("rb") as file:
            assert convlog.verify_evidence(file, pair.public).ok
        assert evidence.value.suggested_filename.startswith("evidence-user-alice-")

        page.goto("/status")
        page.get_by_role("button", name="Verify now").click()
        expect(page.locator("#verification h2")).to_have_text("Verified")
        proxy.readers, proxy.writers = proxy.writers, proxy.readers
        with intrude(site.url) as intruder:
            intruder.sql("UPDATE events SET body = ? WHERE stream = ? AND version = 2", b"\1" * 60, stream_of(chat))
        assert page.goto("/sessions/order-7/events/2").status == 500
        proxy.readers = proxy.writers
        page.get_by_role("link", name="Verify the log").click()
        expect(page.locator("#verification")).to_contain_text("no longer holds")
