"""What a hit shows: its excerpt with the matches' places, its session's title, and whether there are more."""

import random

import pytest
from search_support import say

import convlog
from convlog.search.excerpts import excerpt
from convlog.search.folding import Aligned, folded
from convlog.search.words import Query, indexed
from convlog_projections.meaning import Meaning

pytestmark = pytest.mark.parametrize("url", ["sqlite"], indirect=True)
FILLER = "Straße ﬁller e\u0301 " * 60  # each of its words folds to another length


def marked(found):
    return [text for text, is_match in found.pieces() if is_match]


def test_an_excerpt_marks_the_matches_as_they_were_written(log):
    cases = [
        ("refunding", None, "two Refunds, not refundees or a refuge", ["Refunds"]),
        ("申请退款", None, "我想，申请退款了", ["申请退款"]),
        ("cafe iphone", None, "Cafe\u0301’s ｉＰｈｏｎｅ", ["Cafe\u0301", "ｉＰｈｏｎｅ"]),
        ("ガス", None, "ｶﾞｽ代", ["ｶﾞｽ"]),
        ("where is the parcel", None, "the lost_parcel is here", ["parcel"]),
        ("", "late fee", "fee late, Late\nfee", ["Late\nfee"]),
        ("oslo", "by train", "Oslo " + FILLER + "by train", ["by train"]),
        ("red socks", None, "red " + FILLER + "socks in red", ["socks", "red"]),
    ]
    for text, phrase, said, matches in cases:
        log.session().append(say(f"{FILLER}{said} {FILLER}"))
        [hit] = log.search(text, phrase=phrase)
        assert marked(hit.excerpt) == matches
        assert hit.excerpt.cut_before and hit.excerpt.cut_after and 250 < len(hit.excerpt.text) <= 300
        assert "".join(text for text, _ in hit.excerpt.pieces()) == hit.excerpt.text in hit.message["content"]


def test_any_term_that_is_indexed_is_marked_in_the_excerpt(url):
    chance = random.Random(0)
    alphabet = [*"ab sİßﬁ½’'_.\n退款ｶﾞ한\u1112\u1161\u11abกำน้कि\u0301\u200d\u00adبَΣ😀", "running ", "z" * 70]
    for _ in range(500):
        text = "".join(chance.choices(alphabet, k=chance.choice([5, 40, 400])))
        assert Aligned(text).text == folded(text)
        query = Query(text[(start := chance.randrange(len(text))) : start + 2])
        if query.terms and query.held_by(indexed(text)) == query.all:
            shown = marked(excerpt(text, query, None))
            assert shown and all(any(term[0] in folded(piece) for term in query.terms) for piece in shown), text


def test_by_meaning_the_excerpt_is_from_the_nearest_passage(open_log):
    model = convlog.Embedding(lambda texts: [[1, 9 * ("dog" in text.lower())] for text in texts], "dogs", 2)
    log = open_log(projections=[Meaning(model)])
    log.session().append(say("Nothing here. " * 142 + "Dogs bark. The end."))
    for _ in range(2):
        assert "Dogs bark" in log.search("hotdog", using="meaning")[0].excerpt.text
        assert marked(log.search("dog", using="meaning")[0].excerpt) == ["Dogs"]
        log.catch_up("meaning")


def test_hits_have_their_title_and_say_whether_the_limit_left_any_out(log):
    chat = log.session("a")
    chat.append(say("pear one", "pear two", "pear undone"))
    chat.rewind(to=2)
    chat.label(title="Fruit")
    assert [log.search("pear", limit=limit).more for limit in range(4)] == [True, True, False, False]
    [hit] = log.search("one")
    assert (hit.title, hit.excerpt) == ("Fruit", convlog.Excerpt("pear one", [(5, 8)], False, False))


@pytest.mark.parametrize(
    "parts",
    [
        {"content": [{"type": "tool_result", "tool_use_id": "1", "content": "sunny"}, {"type": "text", "text": "hat"}]},
        {"content": [{"toolResult": {"toolUseId": "1", "content": [{"text": "sunny"}]}}, {"text": "hat"}]},
        {"parts": [{"functionResponse": {"name": "sky", "response": {"is": "sunny"}}}, {"text": "hat"}]},
        {"contents": [{"type": "function_result", "call_id": "1", "result": "sunny"}, {"type": "text", "text": "hat"}]},
    ],
)
def test_a_message_with_a_result_and_text_is_found_by_either(log, parts):
    log.session().append({"role": "user", **parts})
    for word, role in [("sunny", None), ("hat", None), ("sunny", "tool"), ("hat", "user")]:
        assert [marked(hit.excerpt) for hit in log.search(word, role=role)] == [[word]]
