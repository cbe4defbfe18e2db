"""A user's export holds an inherited message once, and still says in which forks it was taken back."""

import io
import json
import random
import re
import zipfile

import convlog
from support.messages import assistant, user


def exported(log, **subject):
    log.export(file := io.BytesIO(), **subject)
    archive = zipfile.ZipFile(file)
    sessions = json.loads(archive.read("record.json"))["sessions"]
    return {each["id"]: each["retracted"] for each in sessions}, archive.read("record.html").decode()


def test_a_message_that_a_fork_undid_is_marked_for_that_fork_alone(log):
    (chat := log.session("s", user="alice")).append(user("Hi"), assistant("Wrong"))
    chat.fork(id="fork").undo()
    retracted, page = exported(log, user="alice")
    assert retracted == {"s": [], "fork": [2]}
    assert re.findall(r'#s\d+v(\d+) header[^{]*{ content: " · ([^"]*)', page) == [("2", "taken back in a fork")]


def test_each_fork_marks_what_left_its_own_transcript_whatever_its_ancestors_did(sqlite_url):
    chance = random.Random(7)
    with convlog.open(sqlite_url) as log:
        (first := log.session("0", user="alice")).append([user("Hi")] * 6)
        chats, expected = [first], {"0": []}
        for step in range(200):
            chat = chance.choice(chats[-4:])
            before = {each.version: each.replaced or each.version for each in chat.entries(limit=500)}
            move = chance.choice(["append", "append", "fork", "rewind", "replace", "remove"]) if before else "append"
            if move == "fork":
                chats.append(chat.fork(at=chance.randint(max(1, chat.version - 4), chat.version), id=f"f{step}"))
                expected[f"f{step}"] = []
            elif move == "append":
                chat.append(user("More"), user("And more"))
            elif move == "rewind":
                chat.rewind(to=chance.choice(list(before)[-4:]))
            elif move == "replace":
                chat.replace(chance.choice(list(before)), user(f"Edit {step}"))
            else:
                chat.remove(chance.choice(list(before)))
            after = {each.replaced or each.version for each in chat.entries(limit=500)}
            expected[chat.id] += set(before.values()) - after
        assert exported(log, user="alice")[0] == {id: sorted(gone) for id, gone in expected.items()}
