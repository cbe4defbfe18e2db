"""A small table in two versions, and plain SQL to look at it as a dashboard would."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import convlog
from lib.intruder import intrude, sqlite_path, stored_table
from support.samples import say
from support.workers import PATIENCE, until

BATCH = 5  # the events in one, under the `small_batches` fixture


class Said(convlog.Table):
    name = "said"
    kinds = {"message-appended"}
    columns = {"text": str}

    def rows(self, event):
        yield {"text": event.reading.text}


class Other(Said):
    name = "other"


class Shouted(Said):
    version = 2
    columns = {"text": str, "length": int}

    def rows(self, event):
        yield {"text": event.reading.text.upper(), "length": len(event.reading.text)}


def hooked(table, hook):
    """The same table, calling `hook` with each message's text first."""

    class Hooked(table):
        def rows(self, event):
            hook(event.reading.text)
            return super().rows(event)

    return Hooked


def once(text, action):
    """A hook that acts the first time that it sees a text."""
    pending = [action]
    return lambda seen: pending.pop()() if seen == text and pending else None


class Interrupted(BaseException):
    pass


def interrupt(*_):
    raise Interrupted


def talk(log, count, session="chat", user=None):
    texts = [f"{session} {number}" for number in range(count)]
    log.session(session, user=user).append([say(text) for text in texts])
    return texts


def upper(texts):
    return [text.upper() for text in texts]


def sql(url, statement, *parameters, table="said"):
    with intrude(url, triggers=True) as database:
        return database.sql(statement.format(stored_table(url, table)), *parameters)


def stored(url, table="said", column="text", tenant="default"):
    found = sql(url, f"SELECT {column} FROM {{}} WHERE tenant = ? ORDER BY _position, _row", tenant, table=table)
    return [value for (value,) in found]


def tables(url):
    if sqlite_path(url):
        return sorted(
            name for (name,) in sql(url, "SELECT substr(name, 6) FROM sqlite_schema WHERE name GLOB 'view_*'")
        )
    return sorted(name for (name,) in sql(url, "SELECT tablename FROM pg_tables WHERE schemaname = 'convlog_views'"))


def status(log, name="said"):
    return next(found for found in log.status() if found.name == name)


def level(log, name="said", version=1):
    """Wait for whoever follows a table to have it live and current."""
    until(lambda: (found := status(log, name)).stored_version == version and found.lag == 0)


@contextmanager
def following(log, *names, **options):
    stop = threading.Event()
    with ThreadPoolExecutor(1) as thread:
        follower = thread.submit(log.follow, *names or ["said"], stop=stop, **options)
        try:
            yield
        finally:
            stop.set()
            follower.result(PATIENCE)
