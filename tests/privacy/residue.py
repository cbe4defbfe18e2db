"""All that someone with the database and its key can still get out of it."""

import json
import re
import zlib

from convlog.sealing import keyrings, keys
from convlog.sealing.keys import Key
from lib.intruder import dump, intrude, sqlite_path


def recoverable(url, key=None):
    """The dump or files, the planner's statistics, and every sealed value decrypted with each key that is left."""
    with intrude(url, triggers=True) as intruder:
        statistics = []
        if not sqlite_path(url):
            statistics = intruder.sql("SELECT s::text FROM pg_stats s WHERE starts_with(schemaname, 'convlog')")
        found = [dump(url), repr(statistics).encode(), *_decrypted(intruder, key)]
    return b"\n".join(found)


def analyse(url):
    with intrude(url, triggers=True) as intruder:
        intruder.sql("ANALYZE")


def traces(found, text):
    """The ways in which some text shows: as it is, in hex, or JSON-escaped to any depth."""
    escaped = json.dumps(text)[1:-1].encode()
    pattern = re.escape(escaped).replace(rb"\\", rb"\\+")
    ways = {"plain": text.encode() in found, "escaped": re.search(pattern, found, re.IGNORECASE)}
    ways["hex"] = text.encode().hex().encode() in found
    return {way for way, shown in ways.items() if shown}


def _decrypted(intruder, key):
    """Nothing is authenticated, so a value need not be where convlog would look for it."""
    [store] = intruder.rows("store")
    ring = keyrings.split(keys.unwrap(store["secret"], key and keys.parse_key(key)))
    for table in ("tenants", "names"):
        plain = [holder.peek(row["sealed"]) for holder in ring for row in intruder.rows(table)]
        yield from plain
        ring += [Key(value[: keys.KEY_BYTES]) for value in plain]
    bodies, snapshots = intruder.rows("events"), intruder.rows("snapshots")
    for holder in ring:
        yield from (holder.peek(row["sealed"]) for row in snapshots)
        for row in bodies:
            yield (plain := holder.peek(row["body"][1:]))
            try:
                yield zlib.decompress(plain[17:])
            except zlib.error:
                continue
