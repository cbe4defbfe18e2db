"""A log through a fork, a close and an exit."""

import subprocess
import sys
import threading

import pytest

import convlog
from lib.intruder import contents, intrude
from support.samples import say, texts
from support.workers import FORK, PATIENCE, Child, in_threads


def test_both_sides_of_a_fork_work_and_the_child_outlives_the_parents_log(log, open_log):
    chat, turn = log.session("chat"), FORK.Barrier(2, timeout=PATIENCE)
    chat.append(say("before"))

    def child():
        chat.append(say("child"))
        turn.wait()
        turn.wait()
        chat.append(say("orphan"))
        return texts(chat)

    forked = Child(child)
    turn.wait()
    chat.append(say("parent"))
    log.close()
    turn.wait()
    assert forked.result() == texts(open_log().session("chat")) == ["before", "child", "parent", "orphan"]


def test_a_child_that_closes_the_log_leaves_the_parents_alone(log, open_log):
    chat = log.session("chat")
    chat.append(say("before"))
    Child(log.close).result()
    Child(lambda: (chat.append(say("child")), log.close())).result()
    chat.append(say("parent"))
    assert texts(open_log().session("chat")) == ["before", "child", "parent"]


def test_a_fork_while_other_threads_write_gives_a_child_whose_threads_can_write(log):
    done = threading.Event()

    def child():
        return in_threads(3, lambda _, together: (together(), log.session().append(say("child")))[1])

    def work(index, together):
        together()
        if index:
            while not done.is_set():
                log.session("busy").append(say("parent"))
            return None
        try:
            return [Child(child).result() for _ in range(3)]
        finally:
            done.set()

    assert in_threads(3, work)[0] == [[1, 1, 1]] * 3
    assert log.verify().ok


NEVER_CLOSED = """
import gc, os, sys, convlog
convlog.open(sys.argv[1]).session("dropped").append({"role": "user", "content": "hello"})
gc.collect()
log = convlog.open(sys.argv[1])
log.session("chat").append({"role": "user", "content": "hello"})
if child := os.fork():
    assert os.waitpid(child, 0)[1] == 0
print(log.session("chat").append({"role": "user", "content": "hello"}))
"""


def test_a_program_that_never_closes_its_log_exits_without_a_word(url):
    command = [sys.executable, "-W", "error", "-W", "ignore:This process", "-c", NEVER_CLOSED, url]
    done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
    assert (done.returncode, done.stdout, done.stderr) == (0, "2\n3\n", "")


def test_use_after_close_is_a_clear_error(log, url):
    chat, view = log.session("chat", user="alice"), log.for_tenant("other")
    chat.append(say("one"))
    before = contents(url)
    log.close()
    log.close()
    reads = [chat.messages, chat.window, log.verify, lambda: log.memory("alice"), lambda: list(log.sessions())]
    writes = [chat.undo, chat.fork, lambda: chat.append(say("two")), lambda: view.remember("bob", {"a": 1})]
    for call in reads + writes:
        with pytest.raises(convlog.UnavailableError, match=r"log is closed$"):
            call()
    assert contents(url) == before


def test_closing_under_busy_threads_stops_each_with_that_error_and_loses_nothing(log, open_log):
    def work(index, together):
        chat = log.session(str(index))
        version = chat.append(say("hello"))
        together()
        if index == 0:
            log.close()
        with pytest.raises(convlog.UnavailableError, match="log is closed"):
            while True:
                version = chat.append(say("hello"))
        return version

    versions = in_threads(4, work)
    assert versions == [info.version for info in sorted(open_log().sessions(), key=lambda info: info.id)]


def test_a_drivers_error_never_escapes(log, url):
    chat = log.session("chat")
    chat.append(say("one"))
    log.remember("alice", {"city": "Oslo"})
    with intrude(url, triggers=True) as intruder:
        intruder.sql("DROP TABLE events")
    calls = [chat.messages, log.verify, chat.fork, lambda: chat.append(say("two")), lambda: chat.assign("alice")]
    for call in [*calls, lambda: log.rebuild("window"), lambda: list(log.sessions())]:
        with pytest.raises(convlog.UnavailableError, match="events"):
            call()
