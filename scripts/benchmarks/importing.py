"""Importing a large ChatGPT export in flat memory and linear time, and JSON Lines against bare COPY."""

import json
import random
import uuid
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path

import psycopg

import convlog
from benchmarks.bulk import command, write_conversations
from benchmarks.harness import Figure, Message, Place, conversation, interleave, text
from convlog.formats import import_files


def chatgpt_conversation(chance: random.Random) -> Message:
    """Forty messages with the fields of a real export, and one regenerated reply."""
    ids = [str(uuid.UUID(int=chance.getrandbits(128))) for _ in range(42)]
    mapping: Message = {ids[0]: {"id": ids[0], "message": None, "parent": None, "children": []}}
    said = [*conversation(40, chance), {"role": "assistant", "content": text(650, chance)}]
    for index, message in enumerate(said, 1):
        parent = ids[index - 1 if index <= 40 else 9]
        source = {
            "id": ids[index],
            "author": {"role": message["role"], "name": None, "metadata": {}},
            "create_time": 1.7e9 + index,
            "update_time": None,
            "content": {"content_type": "text", "parts": [message["content"] + " " + text(900, chance)]},
            "status": "finished_successfully",
            "end_turn": True,
            "weight": 1.0,
            "metadata": {"citations": [], "model_slug": "gpt-4o", "parent_id": parent, "request_id": ids[0]},
            "recipient": "all",
        }
        mapping[ids[index]] = {"id": ids[index], "message": source, "parent": parent, "children": []}
        mapping[parent]["children"].append(ids[index])
    return {"title": text(30, chance), "create_time": 1.7e9, "mapping": mapping, "current_node": ids[40]}


def write_export(path: Path, megabytes: int) -> Path:
    """A few hundred conversations repeat under new ids, since making up a gigabyte takes longer than importing it."""
    chance = random.Random(0)
    bodies = [json.dumps(chatgpt_conversation(chance))[1:] for _ in range(200)]
    with (
        zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        archive.open("conversations.json", "w", force_zip64=True) as file,
    ):
        for number in range(megabytes * 10**6 // len(bodies[0])):
            file.write(f'{"," if number else "["}{{"id": "{number}", {bodies[number % len(bodies)]}'.encode())
        file.write(b"]")
    return path


def run(place: Place) -> Iterator[Figure]:
    large = place.scaled(100) * 10
    (small_seconds, _), (seconds, peak) = (
        command(place.new_url(), "import", write_export(place.new_path(".zip"), size)) for size in (large // 10, large)
    )
    yield Figure(f"import: peak memory for a ChatGPT export of {large:,} MB", peak, "MB", at_most=300)
    measure = f"import: time per MB at {large:,} MB, against {large // 10:,} MB"
    yield Figure(measure, seconds / small_seconds / 10, at_most=1.25, detail=f"{large / seconds:.1f} MB a second")
    if place.cluster:
        yield against_copy(place)


def against_copy(place: Place) -> Figure:
    count = place.scaled(100_000, 4000)
    source = write_conversations(place.new_path(".jsonl"), count)

    def imported(_round: int) -> Callable[[], object]:
        log = convlog.open(place.new_url())

        def work() -> None:
            with log:
                assert import_files(log, source).messages == count

        return work

    def copied(_round: int) -> Callable[[], object]:
        connection = psycopg.connect(place.new_url(), autocommit=True)
        connection.execute("CREATE TABLE bare (session int, version int, message text, PRIMARY KEY (session, version))")

        def work() -> None:
            with connection, connection.cursor().copy("COPY bare FROM STDIN") as copy, source.open("rb") as lines:
                for session, line in enumerate(lines):
                    for version, message in enumerate(json.loads(line)["messages"]):
                        copy.write_row((session, version, json.dumps(message)))

        return work

    seconds = interleave(place.spared(3), {"import": imported, "copy": copied})
    detail = f"{count / seconds['import']:,.0f} against {count / seconds['copy']:,.0f} messages a second"
    measure = "import: rate from JSON Lines, against parsing and bare COPY"
    return Figure(measure, seconds["copy"] / seconds["import"], at_least=0.1, detail=detail)
