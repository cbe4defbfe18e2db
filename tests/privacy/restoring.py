"""Backups, and receipts in the form that the first release wrote."""

import base64
import sqlite3
import struct
from contextlib import closing
from uuid import uuid4

from lib.intruder import dump, sqlite_path, stream_of


def copy_of(url, request):
    """The URL of a restored copy of the store as it is now."""
    if path := sqlite_path(url):
        copy = request.getfixturevalue("tmp_path") / f"{uuid4()}.db"
        with closing(sqlite3.connect(path)) as source, closing(sqlite3.connect(copy)) as target:
            source.backup(target)
        return f"sqlite:///{copy}"
    cluster = request.getfixturevalue("cluster")
    cluster.restore(target := cluster.new_database(), dump(url))
    request.addfinalizer(lambda: cluster.drop_database(target))
    return target


def first_release_receipt(log, chats):
    sealed = log._ref.find().key.seal(b"".join(struct.pack(">q", stream_of(chat)) for chat in chats), b"receipt")
    return f"convlog-erasure-1:{base64.urlsafe_b64encode(sealed).decode()}\n"
