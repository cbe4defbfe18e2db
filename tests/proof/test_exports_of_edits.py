"""Exports mark what a fork put in an inherited message's place and then took back."""

import io
import json
import re
import zipfile

import convlog
from support.messages import assistant, user


def test_a_forks_own_replacements_are_marked_as_taken_back(log, chat):
    chat.append(user(), assistant(), user())
    fork = chat.fork(id="fork")
    first, second = fork.replace(2, assistant("Draft A")), fork.replace(2, assistant("Draft B"))
    fork.replace(1, user("Kept"))
    fork.rewind(to=1)
    log.export(archive := io.BytesIO(), user="alice")
    log.export_evidence(evidence := io.BytesIO(), signing_key=convlog.generate_signing_key().private, user="alice")
    files = zipfile.ZipFile(archive)
    sessions = json.loads(files.read("record.json"))["sessions"]
    assert {each["id"]: each["retracted"] for each in sessions} == {"chat": [], "fork": [1, 2, 3, first, second]}
    for page in (files.read("record.html"), evidence.getvalue()):
        assert list(map(int, re.findall(rb"#s\d+v(\d+) header::after", page))) == [first, second]
