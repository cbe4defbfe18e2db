import pytest
from eventsourcing.domain import Aggregate
from eventsourcing.popo import POPOTrackingRecorder
from eventsourcing.projection import Projection, ProjectionRunner
from eventsourcing.sqlite import SQLiteTrackingRecorder
from eventsourcing.system import Follower
from table_support import talk

import convlog
from convlog.integrations.eventsourcing import application
from lib.intruder import contents, intrude
from support.workers import PATIENCE, until


class Texts(Projection):
    topics = ("message-appended",)

    def __init__(self, view):
        super().__init__(view)
        self.texts = []

    def process_event(self, event, tracking):
        self.texts.append(event.reading.text)
        self.view.insert_tracking(tracking)


def runner(log, view=POPOTrackingRecorder, env=None):
    return ProjectionRunner(application_class=application(log), projection_class=Texts, view_class=view, env=env)


def test_a_stock_runner_gets_one_tenants_events_as_they_come_and_resumes(log, tmp_path):
    env = {"PERSISTENCE_MODULE": "eventsourcing.sqlite", "SQLITE_DBNAME": str(tmp_path / "view.db")}
    texts = talk(log, 7)
    talk(log.for_tenant("other"), 2, "theirs")
    with runner(log, SQLiteTrackingRecorder, env) as first:
        until(lambda: len(first.projection.texts) == 7)
        texts += talk(log, 2, "live")
        first.wait(first.app.recorder.max_notification_id(), timeout=PATIENCE)
    later = talk(log, 3, "later")
    with runner(log, SQLiteTrackingRecorder, env) as second:
        second.wait(second.app.recorder.max_notification_id(), timeout=PATIENCE)
    assert (first.projection.texts, second.projection.texts) == (texts, later)


def test_a_stock_follower_pulls_each_event_once(log):
    class Reader(Follower):
        topics, texts = ("message-appended",), []

        def policy(self, event, processing_event):
            self.texts.append(event.reading.text)

    app, follower = application(log)(), Reader()
    app.lead(follower)
    texts = []
    for name in ("one", "two"):
        texts += talk(log, 13, name)
        follower.pull_and_process(app.name)
    assert follower.texts == texts


def test_notifications_keep_to_their_bounds_and_end_at_the_last_one_given(log):
    recorder = application(log)().recorder
    assert recorder.max_notification_id() is None
    talk(log, 7)
    talk(log, 9, "gone")
    log.erase(session="gone")
    ids = [position for position, _ in log.feed()]
    assert recorder.max_notification_id() == ids[-1]
    assert [found.id for found in recorder.select_notifications(ids[1], 3)] == ids[1:4]
    bounded = recorder.select_notifications(ids[1], 9, ids[3], inclusive_of_start=False)
    assert [found.id for found in bounded] == ids[2:4]


def test_tampering_stops_the_runner_with_its_error(log, url):
    talk(log, 3)
    with intrude(url) as intruder:
        intruder.sql("UPDATE events SET micros = 1 WHERE version = 2")
    with runner(log) as stock, pytest.raises(convlog.TamperedError, match="version 2"):
        stock.run_forever(PATIENCE)


def test_the_application_writes_nothing(log, url):
    talk(log, 1)
    before = contents(url)
    with pytest.raises(convlog.InvalidInputError, match=r"log\.session"):
        application(log)().save(Aggregate())
    assert contents(url) == before
