"""Bytes stored, with indexes and snapshots, for the conversations in `CONVLOG_CORPUS`."""

import json
import os
import sys
from collections.abc import Iterator
from pathlib import Path

import psycopg

import convlog
from benchmarks.harness import Figure, Message, Place


def corpus(place: Place) -> tuple[list[list[Message]], int]:
    """The conversations, and the bytes that they take in their files."""
    files = sorted(Path(os.environ.get("CONVLOG_CORPUS", os.devnull), "chat").glob("*.jsonl"))
    if not files:
        print("Skipping bytes stored: set CONVLOG_CORPUS to a folder that holds chat/*.jsonl", file=sys.stderr)
    lines = [line for file in files for line in file.read_bytes().splitlines(keepends=True)]
    lines = lines[: place.spared(len(lines))]
    return [json.loads(line)["messages"] for line in lines], sum(map(len, lines))


def stored_bytes(url: str) -> int:
    """Of a closed store, empty tables and free space included."""
    if url.startswith("sqlite"):
        return Path(url.removeprefix("sqlite:///")).stat().st_size
    with psycopg.connect(url) as connection:
        query = "SELECT sum(pg_total_relation_size(oid)) FROM pg_class WHERE relnamespace = 'convlog'::regnamespace"
        return int(connection.execute(query + " AND relkind = 'r'").fetchall()[0][0])


def run(place: Place) -> Iterator[Figure]:
    conversations, size = corpus(place)
    if not size:
        return
    url = place.new_url()
    with convlog.open(url, key=convlog.generate_key()) as log:
        for messages in conversations:
            chat = log.session()
            for message in messages:
                chat.append(message)
    stored = stored_bytes(url)
    yield Figure("Bytes stored per byte of the corpus", stored / size, at_most=1.6, detail=f"{stored:,} for {size:,}")
