"""verify, signing-key, checkpoint and verify-evidence."""

import os
import sys
from contextlib import nullcontext
from pathlib import Path

import click
from msgspec.structs import asdict

import convlog
from convlog.cli import files, keys
from convlog.cli.exits import Code
from convlog.cli.options import Settings, actor_option, command
from convlog.cli.output import counted, err, out, print_json, progress

_OUTPUT = click.Path(dir_okay=False, path_type=Path)


@command
@click.option("--checkpoint", type=keys.FILE, help="Also check that the events which it covers are all there.")
@keys.public_key_option
@click.option("--record", is_flag=True, help="Put the result on the administrative record, for the inspector.")
@actor_option
def verify(settings: Settings, checkpoint: str | None, public_key: str | None, record: bool, actor: str | None) -> None:
    """The exit code is 1 if anything was changed."""
    note, key = None if checkpoint is None else keys.small_file(checkpoint), keys.public(public_key)
    log = settings.open()
    with progress("Verifying", "events") as advance:
        report = log.verify(checkpoint=note, public_key=key, record=record, actor=actor, progress=advance)
    if report.ok and report.unknown_tenant:
        raise convlog.NotFoundError(f"there is no tenant {log.tenant!r} in this store, so nothing was checked")
    if settings.json:
        problems, notes = (
            [{"session": each.session, "version": each.version, "cause": each.cause} for each in found]
            for found in (report.problems, report.notes)
        )
        counts = {"tenant": log.tenant, "keyed": report.keyed, "sessions": report.sessions, "events": report.events}
        findings = {"checkpoint": report.checkpoint, "problems": problems, "notes": notes, "proved": report.proved}
        print_json({"ok": report.ok, **counts, **findings})
    else:
        for problem in report.problems:
            out.line(str(problem), hang=2)
        for fault in report.notes:
            where = f"session {fault.session!r}, version {fault.version}"
            out.line(f"Note: {where}: {fault.cause}. The first release wrote it, so it is no problem.", hang=2)
        verdict = ("OK", "bold green") if report.ok else (counted(len(report.problems), "problem"), "bold red")
        size = f"{counted(report.events, 'event')} in {counted(report.sessions, 'session')}"
        out.line(verdict, f": checked {size} of tenant {log.tenant!r}.")
        out.line((report.proved, "dim"))
    if not report.ok:
        sys.exit(Code.PROBLEMS)


@command
@click.argument("path", metavar="FILE", type=_OUTPUT)
@click.option("--name", default="convlog", metavar="NAME", help="Shown in every checkpoint, like example.com/chats.")
def signing_key(settings: Settings, path: Path, name: str) -> None:
    """Prints the public key. An existing FILE is left as it is."""
    if created := not path.exists():
        private = convlog.generate_signing_key(name).private
        with open(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600), "w", encoding="utf-8") as file:
            print(private, file=file)
            files.sync(file)
        err.line((f"Wrote the signing key to {path}. Keep it secret, and away from the database.", "dim"))
    public = convlog.public_key_of(keys.small_file(path))
    settings.report({"public_key": public, "created": created}, public)


@command
@click.option("-o", "--output", type=_OUTPUT, help="Keep it in this file.")
@keys.signing_options
def checkpoint(settings: Settings, output: Path | None, **signing: str | None) -> None:
    """Keep the result outside the database. If the file given to -o holds a checkpoint, the new one must extend it."""
    options = keys.signing(**signing)
    with files.replacing(output) if output else nullcontext() as file:
        replaced = keys.small_file(output).strip() if output and output.is_file() else b""
        earlier = [note for note in (options.pop("previous"), replaced or None) if note is not None]
        log = settings.open()
        with progress("Signing", "events") as advance:
            for previous in earlier or [None]:
                made = log.checkpoint(**options, previous=previous, progress=advance)
        if file:
            file.write(made.note.encode())
    if settings.json:
        print_json(made)
    elif output:
        err.line(f"Signed {counted(made.size, 'event')} of tenant {log.tenant!r}, in {output}.")
    else:
        sys.stdout.buffer.write(made.note.encode())


@command
@click.argument("path", metavar="FILE", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@keys.public_key_option
@click.option("--checkpoint", type=keys.FILE, help="A checkpoint that you hold, which the evidence must be tied to.")
@click.option("--transcript", type=_OUTPUT, help="Draw the page again from the proved events.")
def verify_evidence(
    settings: Settings, path: Path, public_key: str | None, checkpoint: str | None, transcript: Path | None
) -> None:
    """The exit code is 1 if the evidence fails the check."""
    keys.keep_apart(transcript, path, checkpoint, public_key)
    held = None if checkpoint is None else keys.small_file(checkpoint)
    with path.open("rb") as file, files.replacing(transcript) if transcript else nullcontext() as drawn:
        report = convlog.verify_evidence(file, keys.public(public_key), checkpoint=held, transcript=drawn)
        if settings.json:
            sessions = [asdict(covered) | {"whole": covered.whole} for covered in report.sessions]
            print_json({"ok": report.ok, **asdict(report), "sessions": sessions, "proved": report.proved})
        else:
            _show(report, held is not None)
        if not report.ok:
            sys.exit(Code.PROBLEMS)


def _show(report: convlog.Evidence, anchoring: bool) -> None:
    if not report.checkpoint:
        out.line(("Refused", "bold red"), f": {report.problem}.", hang=2)
        return
    for covered in report.sessions:
        name = f"session {covered.session!r}" if covered.session else "facts outside sessions"
        notes = ["all of it" if covered.whole else f"of 0 to {covered.end}"]
        notes += [f"{len(covered.redacted):,} redacted"] if covered.redacted else []
        if anchoring:
            notes.append(f"{'none' if covered.anchored is None else f'up to {covered.anchored}'} in your checkpoint")
        owner = f" of user {covered.user!r}" if covered.user else ""
        out.line(f"{name}{owner}: versions {covered.first} to {covered.last}, {', '.join(notes)}", hang=2)
    log = f"{report.checkpoint.origin}, a log of {counted(report.checkpoint.size, 'event')}"
    out.line(("OK", "bold green"), f": {counted(report.events, 'event')} from {log}.")
    out.line((report.proved, "dim"))
