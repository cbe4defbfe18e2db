"""Tables as Arrow batches and Parquet files, and the names that an export's file may have."""

import asyncio
import csv
import io
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

import pytest

import convlog
from convlog import aio, formats
from convlog.projecting import arrow
from views.spending import answered, completion

OLD = datetime(2020, 1, 2, 3, 4, 5, 6, tzinfo=UTC)
VALUES = {
    "text": "=1+1 \0 é",
    "count": 2**63 - 1,
    "share": 0.1,
    "flag": True,
    "day": date(2020, 1, 2),
    "time": OLD,
    "blob": b"\xff",
    "money": Decimal("12.000000000001"),
    "data": {"a": [1]},
}


class Typed(convlog.Table):
    name, kinds = "typed", {"message-appended"}
    columns = {name: type(value) for name, value in VALUES.items()}

    def rows(self, event):
        text = event.reading.text
        yield {} if text == "nothing" else VALUES | ({"money": Decimal("1e-30")} if text == "tiny" else {})


@pytest.fixture
def url(sqlite_url):
    return sqlite_url


@pytest.fixture
def log(open_log):
    return open_log(projections=[Typed])


def say(text):
    return {"role": "user", "content": text}


def read(file):
    from pyarrow import parquet

    return parquet.read_table(file)


def test_each_type_of_column_comes_back_as_it_was(log):
    empty = log.batches("typed").read_all()
    log.session("chat").append(say("all"), say("nothing"))
    report = formats.export_file(log, file := io.BytesIO(), table="typed", format="parquet")
    place = {"tenant": "default", "session": "chat"}
    assert read(file).to_pylist() == [
        place | {"version": 1} | VALUES | {"data": '{"a":[1]}'},
        place | {"version": 2} | dict.fromkeys(VALUES),
    ]
    assert read(file).schema == empty.schema and (report.sessions, report.messages) == (1, 2)


def test_a_value_that_does_not_fit_is_an_error_and_leaves_no_readable_part(log, monkeypatch):
    monkeypatch.setattr(arrow, "_ROWS", 1)
    log.session("chat").append(say("all"), say("tiny"))
    with pytest.raises(convlog.ProjectionError, match="'money'"):
        formats.export_file(log, file := io.BytesIO(), table="typed", format="parquet")
    with pytest.raises(ValueError, match="Parquet"):
        read(file)


def test_batches_end_at_a_number_of_rows_or_of_characters_also_with_await(log, monkeypatch):
    monkeypatch.setattr(arrow, "_ROWS", 4)
    monkeypatch.setattr(arrow, "_CHARACTERS", 1000)
    log.session("chat").append([say("x" * 1000), *[say("x")] * 5])

    async def sizes():
        return [batch.num_rows async for batch in aio.wrap(log).batches("audit")]

    assert [batch.num_rows for batch in log.batches("audit")] == asyncio.run(sizes()) == [2, 4, 1]


def test_parquet_has_the_rows_of_csv_and_both_go_by_each_rows_time(cli, log):
    chat = log.session("chat", user="alice")
    chat.append(say("imported"), time=OLD)
    answered(chat, completion())
    chat.fork(id="fork").undo()
    for name in ("all.csv", "all.parquet"):
        assert cli("export", "--table", "audit", "-o", name).code == 0
    for name in ("new.csv", "new.parquet"):
        assert cli("export", "--table", "audit", "--since", "2021-01-01T00:00Z", "-o", name).code == 0
    cli("export", "--table", "audit", "--until", "2021-01-01T00:00Z", "-o", "old.parquet")
    cli("export", "--table", "usage", "-o", "usage.parquet")

    for name, count in (("all", 7), ("new", 6)):
        rows = list(csv.DictReader(Path(f"{name}.csv").read_text("utf-8-sig").splitlines()))
        typed = read(f"{name}.parquet").to_pylist()
        assert [(row["session"], str(row["version"]), row["user"]) for row in typed] == [
            (row["session"], row["version"], "alice") for row in rows
        ]
        assert len(rows) == count
    assert read("old.parquet")["detail"].to_pylist() == ["imported"]
    assert read("usage.parquet")["cost"].to_pylist() == [Decimal("0.0035")]


@pytest.mark.parametrize(
    "words",
    [
        "--table audit -o out.xlsx",
        "--table audit -o out.CSV.GZ",
        "--table audit -o out.jsonl",
        "--table audit --format csv -o out.parquet",
        "-o out.parquet",
        "-o out.pdf",
        "--format markdown -o out.jsonl",
        "chat --everything -o out.tar",
        "chat --evidence -o out.pdf",
        "--since 2020-01-01 -o out.jsonl",
    ],
)
def test_a_name_that_promises_another_format_is_refused(cli, log, words):
    log.session("chat").append(say("Hi"))
    assert cli("export", *words.split()).code == 2
    assert not list(Path().iterdir()) and not list(log.actions())
