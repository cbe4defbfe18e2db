"""A short seeded round on each store, and a checker that fails for each kind of fault planted in one."""

import shutil
from dataclasses import replace

import pytest

import convlog
from faults import checker, conductor, journal
from faults.conductor import MIXES
from faults.journal import APPLICATION_USER, Journal, Operation, secret_of
from faults.removals import Removals
from faults.servers import Pair
from faults.tables import Said
from lib.intruder import intrude, sqlite_path, stream_of
from support.samples import say


def acknowledged(aftermath, kind):
    return [each for each in aftermath.operations if each.kind == kind and each.outcome == "acknowledged"]


def assert_sound(aftermath, store):
    problems = checker.check(aftermath)
    assert not problems, "\n".join(map(": ".join, problems[:3]))
    assert set(aftermath.faults) == set(MIXES[store])
    kinds = ["append", "remember", "fork", "erase", "delete", "redact", "change-key", "call", "invoke", "rebuild"]
    assert [kind for kind in kinds if not acknowledged(aftermath, kind)] == []


@pytest.fixture(scope="module")
def sqlite_round():
    with conductor.run(None, 400, conductor.schedule("sqlite", 16, seed=1), seed=1) as aftermath:
        yield aftermath


def test_no_fault_on_postgres_loses_or_changes_a_write():
    with Pair() as pair, conductor.run(pair, 400, conductor.schedule("postgres", 16, seed=1), seed=1) as aftermath:
        assert_sound(aftermath, "postgres")


def test_no_fault_on_sqlite_loses_or_changes_a_write(sqlite_round):
    assert_sound(sqlite_round, "sqlite")


def test_a_seed_fixes_the_schedule_and_a_full_run_has_the_stated_mix():
    faults = conductor.schedule("postgres", 1000, seed=7)
    assert faults == conductor.schedule("postgres", 1000, seed=7) != conductor.schedule("postgres", 1000, seed=8)
    assert {name: faults.count(name) for name in faults} == MIXES["postgres"]


def test_a_journal_that_was_cut_in_the_middle_of_a_line_leaves_the_outcome_unknown(tmp_path):
    path, first = tmp_path / "writer.jsonl", Operation("append", "first")
    Journal(path).begin(first)
    Journal(path).end(first, "acknowledged")
    path.write_bytes(path.read_bytes()[:-5])
    Journal(path).begin(Operation("append", "second"))
    assert [(each.id, each.outcome) for each in journal.read(tmp_path)] == [("first", "unknown"), ("second", "unknown")]


class Scene:
    """A copy of a sound round, to plant a fault in."""

    def __init__(self, aftermath, log):
        self.aftermath, self.log, self.chat = aftermath, log, log.session("long")
        self.erasures = Removals(aftermath.operations, ("erase",))
        self.now = max(each.began for each in aftermath.operations) + 1000

    def told(self, *texts, version, kind="append", session="long", **more):
        """Put an acknowledged operation in the journal, after all the others."""
        self.now += 2
        more = {"user": "[regular]", "outcome": "acknowledged", "began": self.now, "ended": self.now + 1} | more
        self.aftermath.operations.append(
            Operation(kind, f"planted {self.now}", session=session, texts=list(texts), version=version, **more)
        )

    def sql(self, statement, *parameters):
        with intrude(self.aftermath.url) as intruder:
            assert intruder.sql(f"{statement} RETURNING 1", *parameters)

    def leave(self, text):
        with intrude(self.aftermath.url) as intruder:
            intruder.sql("CREATE TABLE leftovers AS SELECT ?", text)

    def erased_write(self):
        return next(each for each in acknowledged(self.aftermath, "append") if self.erasures.took(each))


def write_never_stored(scene):
    scene.told("a", version=scene.chat.version + 1)


def fork_never_stored(scene):
    scene.told(kind="fork", session="planted", parent="long", version=1)


def wrong_user_erased(scene):
    scene.log.erase(user="[regular]")


def write_stored_twice(scene):
    scene.chat.append(say("a"))
    scene.told("a", version=scene.chat.append(say("a")))


def write_at_another_version(scene):
    scene.told("a", version=scene.chat.append(say("a")) + 1)


def later_write_stored_first(scene):
    second, first = scene.chat.append(say("b")), scene.chat.append(say("a"))
    scene.told("a", version=first)
    scene.told("b", version=second)


def half_of_an_unacknowledged_batch(scene):
    scene.chat.append(say("a"))
    scene.told("a", "b", version=0, outcome="unknown", ended=None)


def write_that_nobody_made(scene):
    scene.chat.append(say("a"))


def fork_at_the_wrong_place(scene):
    scene.chat.fork(at=0, id="planted")
    scene.told(kind="fork", session="planted", parent="long", version=1)


def erasure_that_did_nothing(scene):
    scene.told(kind="erase", session="", version=0)


def erased_text_left_in_the_file(scene):
    scene.leave(scene.erased_write().texts[0])


def erased_name_left_in_the_file(scene):
    scene.told("<writer-9.0.0.0>", user="[user-9000]", session="planted", version=1)
    scene.told(kind="erase", user="[user-9000]", session="", version=0)
    scene.leave("[user-9000]")


def deletion_that_did_nothing(scene):
    scene.told(kind="delete", session="", parent="long", version=0)


def redaction_that_did_nothing(scene):
    text = f"a {secret_of('[regular]')}"
    scene.told(text, version=scene.chat.append(say(text)))
    scene.told(kind="redact", session="", version=0)


def redaction_that_nobody_asked_for(scene):
    text = f"a {secret_of('[regular]')}"
    scene.told(text, version=scene.chat.append(say(text)))
    scene.log.redact(secret_of("[regular]"), user="[regular]")


def turn_stored_twice(scene):
    chat = scene.log.session("caller-0")
    chat.append(say("again"))


def graph_that_forgot_a_thread(scene):
    messages = (chat := scene.log.session("graph-0")).messages()
    chat.delete()
    scene.log.session("graph-0", user=APPLICATION_USER).append(messages)


def request_sent_off_the_record(scene):
    scene.told("a question", kind="receive", session="", version=0)


def table_row_missing(scene):
    scene.log.catch_up("said")
    scene.sql("DELETE FROM view_said WHERE session = 'long'")


def memory_that_no_session_explains(scene):
    scene.log.remember("[regular]", {"planted": True})


def event_edited(scene):
    scene.sql("UPDATE events SET micros = micros + 1 WHERE stream = ? AND version = 1", stream_of(scene.chat))


def write_refused_for_no_reason(scene):
    scene.told("a", version=0, outcome="refused")


PLANTED = {
    write_never_stored: "lost",
    fork_never_stored: "lost",
    wrong_user_erased: "lost",
    write_stored_twice: "doubled",
    write_at_another_version: "reordered",
    later_write_stored_first: "reordered",
    half_of_an_unacknowledged_batch: "torn",
    write_that_nobody_made: "invented",
    fork_at_the_wrong_place: "fork",
    erasure_that_did_nothing: "unerased",
    erased_text_left_in_the_file: "unerased",
    erased_name_left_in_the_file: "unerased",
    deletion_that_did_nothing: "unerased",
    redaction_that_did_nothing: "unerased",
    redaction_that_nobody_asked_for: "invented",
    turn_stored_twice: "transcript",
    graph_that_forgot_a_thread: "transcript",
    request_sent_off_the_record: "unrecorded",
    table_row_missing: "view",
    memory_that_no_session_explains: "view",
    event_edited: "verify",
    write_refused_for_no_reason: "error",
}


@pytest.mark.parametrize("plant", PLANTED)
def test_the_checker_names_a_planted_fault(sqlite_round, tmp_path, plant):
    shutil.copytree(sqlite_path(sqlite_round.url).parent, tmp_path, dirs_exist_ok=True)
    aftermath = replace(sqlite_round, url=f"sqlite:///{tmp_path}/log.db", operations=list(sqlite_round.operations))
    with convlog.open(aftermath.url, key=aftermath.key, projections=[Said]) as log:
        plant(Scene(aftermath, log))
    assert {problem.kind for problem in checker.check(aftermath)} == {PLANTED[plant]}
