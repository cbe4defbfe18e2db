"""The current branch and the facts that followed it outlast what rewrites or moves a store."""

import io
import zipfile

import pytest

import convlog
from support.messages import user

pytestmark = pytest.mark.parametrize("url", ["sqlite"], indirect=True)


@pytest.fixture(autouse=True)
def _switched(log, chat):
    log.remember("alice", {"city": "Paris"})
    chat.remember({"city": "Lyno"}, about=chat.append(user("I live in Lyno")))
    for id in ("edit", "erased"):
        chat.fork(before=1, id=id).switch()
    log.erase(session="erased")


def check(log):
    for current, city in [("edit", "Paris"), ("chat", "Lyno")]:
        assert ([row.current for row in log.conversations()], log.memory("alice")) == ([current], {"city": city})
        assert log.verify().problems == []
        log.session("chat").switch()


def test_a_key_change_keeps_them(log):
    log.change_key(convlog.generate_key())
    check(log)


def test_a_copy_keeps_them(log, tmp_path):
    log.copy_to(url := f"sqlite:///{tmp_path}/copy.db")
    with convlog.open(url) as copy:
        check(copy)


def test_an_export_of_the_user_and_the_audit_have_them(log):
    log.export(file := io.BytesIO(), user="alice")
    with zipfile.ZipFile(file) as archive:
        exported = b"".join(map(archive.read, archive.namelist()))
    assert b'"switched"' in exported and b'"withdraws"' in exported
    assert [row["detail"] for row in log.session("edit").view("audit")][2] == "withdrew city"
