"""export."""

import sys
from collections.abc import Callable
from contextlib import nullcontext
from datetime import datetime
from pathlib import Path
from typing import Any

import click

import convlog
from convlog.cli import files, keys, times
from convlog.cli.options import Settings, command, record_options
from convlog.cli.output import counted, err, print_json, progress
from convlog.formats import exporting

# The extensions that each kind of export may have. Any that is not listed here names no format, and is allowed for all.
_SUFFIXES = {
    "jsonl": ".jsonl .ndjson .json",
    "fine-tuning": ".jsonl .ndjson .json",
    "markdown": ".md .markdown",
    "csv": ".csv",
    "parquet": ".parquet .parq .pq",
    "--everything": ".zip",
    "--evidence": ".html .htm",
    "": ".7z .arrow .avro .br .bz2 .db .doc .docx .duckdb .epub .feather .gz .h5 .hdf5 .ipc .jsonld .lz4 .mht .msgpack "
    ".npy .ods .odt .orc .pdf .pickle .pkl .psv .rar .rtf .sql .sqlite .sqlite3 .tab .tar .tgz .toml .tsv .xhtml .xls "
    ".xlsb .xlsm .xlsx .xml .xz .yaml .yml .zst",
}


@command
@click.argument("ids", metavar="[SESSION]...", nargs=-1)
@click.option("--user", metavar="USER", help="Only this user's sessions.")
@click.option("-o", "--output", type=click.Path(dir_okay=False, allow_dash=True), default="-", help="Write to a file.")
@click.option("--format", type=click.Choice(exporting.FORMATS), help="Default: by the file's name, or else jsonl.")
@click.option("--table", metavar="NAME", help="This table's rows, such as audit's, as CSV or Parquet.")
@click.option("--since", type=times.instant, metavar="TIME", help="Only a table's rows from this time.")
@click.option("--until", type=times.instant, metavar="TIME", help="Only those before this time.")
@click.option("--bare", is_flag=True, help='Leave out "id", "user" and "title".')
@click.option("--everything", is_flag=True, help="All that is held about a user or a session, as a ZIP file.")
@click.option("--evidence", is_flag=True, help="A signed HTML file that an outsider can check.")
@click.option("--from", "first", type=click.IntRange(0), metavar="V", help="The first version of the evidence.")
@click.option("--to", "last", type=click.IntRange(0), metavar="V", help="Its last version.")
@keys.signing_options
@record_options
def export(
    settings: Settings,
    ids: tuple[str, ...],
    user: str | None,
    output: str,
    format: str | None,
    table: str | None,
    since: datetime | None,
    until: datetime | None,
    bare: bool,
    everything: bool,
    evidence: bool,
    actor: str | None,
    reason: str | None,
    **evidence_options: Any,
) -> None:
    """With no SESSION it exports every transcript, oldest first. To answer a subject-access request, use
    --user USER -o FILE.zip: a ZIP file implies --everything.
    """
    suffix, as_text = Path(output).suffix.lower(), bool(format or table or bare or since or until)
    everything = everything or (suffix == ".zip" and not (evidence or as_text))
    if as_text + everything + evidence > 1:
        raise click.UsageError("choose one of --everything, --evidence and a format")
    if not evidence and any(value is not None for value in evidence_options.values()):
        raise click.UsageError("a range, a key, an origin or a checkpoint goes with --evidence")
    request = {"user": user, "actor": actor, "reason": reason}
    if everything or evidence:
        if len(ids) + (user is not None) != 1 or output == "-":
            raise click.UsageError("name one SESSION or a --user, and a file with -o")
        _check_suffix(suffix, "--evidence" if evidence else "--everything")
        request["session"] = ids[0] if ids else None
        if evidence:
            _export_record(settings, output, convlog.Log.export_evidence, request | _signed(output, **evidence_options))
        else:
            _export_record(settings, output, convlog.Log.export, request)
    elif suffix in (".zip", ".html", ".htm"):
        raise click.UsageError("this writes plain text; --everything writes a ZIP file, and --evidence a page")
    else:
        format = format or next(iter(_writers(suffix)), "csv" if table else "jsonl")
        _check_suffix(suffix, format)
        if format == "parquet" and output == "-" and sys.stdout.isatty():
            raise click.UsageError("Parquet is not text; name a file with -o")
        shape = {"format": format, "table": table, "bare": bare, "since": since, "until": until}
        _export_transcripts(settings, output, {"ids": ids or None, **shape, **request})


def _writers(suffix: str) -> list[str]:
    return [format for format, suffixes in _SUFFIXES.items() if suffix in suffixes.split()]


def _check_suffix(suffix: str, format: str) -> None:
    """A file whose name promises another format would fail only later, in whatever reads it."""
    writers = _writers(suffix)
    if writers == [""]:
        known = ".jsonl, .md, .csv, .parquet, .zip or .html"
        raise click.UsageError(f"convlog does not write {suffix} files; end the name with {known}")
    if writers and format not in writers:
        raise click.UsageError(
            f"{format} does not write a {suffix} file; end the name with {_SUFFIXES[format].split()[0]}"
        )


def _export_transcripts(settings: Settings, output: str, options: dict[str, Any]) -> None:
    to_file, unit = output != "-", "row" if options["table"] else "message"
    # The target is checked first: reading a SQLite file's header while it is open would release this process's locks.
    with files.replacing(Path(output)) if to_file else nullcontext(files.safe_stdout()) as file:
        log = settings.open()
        with progress("Exporting", f"{unit}s") if to_file or not sys.stdout.isatty() else nullcontext() as advance:
            report = exporting.export_file(log, file, progress=advance, **options)
    if to_file and settings.json:
        print_json(report)
    elif to_file:
        err.line(f"Exported {counted(report.sessions, 'session')} ({counted(report.messages, unit)}) to {output}.")
    if report.empty and not (options["since"] or options["until"]):
        lacking = "reply to learn from" if options["format"] == "fine-tuning" else f"{unit}s"
        err.line(f"Left out {counted(report.empty, 'session')} with no {lacking}.")
    for what, number in report.left_out.items():
        err.line(f"Left out {what}: {number:,}.")
    if options["user"] is not None and not options["ids"]:
        held = "This is one table" if options["table"] else "These are transcripts"
        err.line(f"{held} only. For all that is held about a user, use --everything -o FILE.zip.")


def _signed(output: str, first: int | None, last: int | None, **signing: str | None) -> dict[str, Any]:
    keys.keep_apart(output, signing["signing_key"], signing["previous"], signing["public_key"])
    return {"first": first, "last": last, **keys.signing(**signing)}


def _export_record(
    settings: Settings, output: str, write: Callable[..., convlog.Export], request: dict[str, Any]
) -> None:
    with files.replacing(Path(output)) as file:
        log = settings.open()
        with progress("Exporting", "events") as advance:
            report = write(log, file, **request, progress=advance)
    if settings.json:
        print_json(report)
    else:
        size = counted(report.events, "event") + (f", {report.redacted:,} redacted" if report.redacted else "")
        err.line(f"Exported {counted(report.sessions, 'session')} ({size}) to {output}.")
