"""The proxy prices calls as the log that it was given does."""

from support.proxying import QUESTION, running


def test_the_file_of_prices_and_the_list_both_reach_a_proxied_call(open_log, providers, tmp_path, monkeypatch):
    (tmp_path / "prices.toml").write_text("gemini-x = {input = 1e6, output = 0}")
    monkeypatch.setenv("CONVLOG_PRICES", str(tmp_path / "prices.toml"))
    log = open_log()
    with running(log, providers.root) as proxy, providers.gemini(base_url=proxy.url, headers=proxy.headers) as client:
        for model in ("gemini-x", "gemini-2.5-flash"):
            client.models.generate_content(model=model, contents=QUESTION["content"])
    own, listed = log.session("chat").calls()
    assert own.cost == own.usage.input and 0 < listed.cost < 1
