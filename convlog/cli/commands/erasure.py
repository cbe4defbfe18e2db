"""erase, expire, receipt, reapply, redact and scan."""

import sys
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import IO, Any, TypeVar

import click

import convlog
from convlog.cli import files, prompts, times
from convlog.cli.options import Settings, command, record_options, require_subject, stacked, subject_options
from convlog.cli.output import Printer, counted, err, out, print_json, progress

Report = TypeVar("Report", convlog.Erasure, convlog.Redaction, convlog.Scan)

_SHOWN = 20  # lines of one kind; --json has them all

_guarded = stacked(
    click.option("--dry-run", is_flag=True, help="Only show what it would do."), prompts.yes_option, record_options
)
_receipt = click.option("--receipt", type=Path, metavar="FILE", help="Add the receipt to this file.")


@command
@subject_options
@click.option("--all", "everything", is_flag=True, help="All that the tenant named by --tenant holds.")
@_receipt
@_guarded
def erase(settings: Settings, everything: bool, receipt: Path | None, yes: bool, **request: Any) -> None:
    if everything + (request["user"] is not None) + (request["session"] is not None) != 1:
        raise click.UsageError("Pass one of --user, --session and --all.")
    if everything and settings.tenant is None:
        raise click.UsageError("With --all, name the tenant with --tenant.")
    log = settings.open()
    report = _removing(
        settings, log.erase, _show_erasure, yes, receipt, tenant=log.tenant if everything else None, **request
    )
    if not (report.events or report.tokens):  # it may be a typing mistake
        raise convlog.NotFoundError(f"nothing by that name is stored in tenant {log.tenant!r}")


@command
@click.option("--inactive-for", type=times.duration, metavar="TIME", help="Like 180d, 12h, 6w or 2y.")
@click.option("--deleted", is_flag=True, help="Only the sessions that the application deleted.")
@_receipt
@_guarded
def expire(settings: Settings, receipt: Path | None, yes: bool, **request: Any) -> None:
    """A user goes, with all their facts, once they have no session left. Deleted sessions go once no fork needs them.

    If holds keep some sessions, the others are erased and the exit code is 4.
    """
    if request["deleted"] == (request["inactive_for"] is not None):
        raise click.UsageError("Pass one of --inactive-for and --deleted.")
    _removing(settings, settings.open().expire, _show_erasure, yes, receipt, **request)


@command
def receipt(settings: Settings) -> None:
    text = settings.open().receipt()
    if settings.json:
        print_json({"receipt": text})
    else:
        sys.stdout.write(text)


@command
@click.argument("receipts", nargs=-1, required=True, type=click.File("rb"), metavar="FILE...")
@_guarded
def reapply(settings: Settings, receipts: tuple[IO[bytes], ...], yes: bool, **request: Any) -> None:
    text = "\n".join(map(_read_receipt, receipts))
    _removing(settings, settings.open().reapply, _show_erasure, yes, None, receipt=text, **request)


@command
@click.argument("text", required=False)
@subject_options
@_receipt
@_guarded
def redact(settings: Settings, text: str | None, receipt: Path | None, yes: bool, **request: Any) -> None:
    """Without TEXT, which would show in `ps`, it is asked for or read from standard input."""
    require_subject(request["user"], request["session"])
    log = settings.open()
    text = prompts.secret("Text to redact") if text is None else text
    _removing(settings, log.redact, _show_redaction, yes, receipt, text=text, **request)


@command
@click.option("--detect", multiple=True, metavar="NAMES", help="Of card, iban, email, phone and secret.")
@subject_options
@click.option("--redact", is_flag=True, help="Mask what is found, for good.")
@_receipt
@_guarded
def scan(
    settings: Settings, detect: tuple[str, ...], redact: bool, receipt: Path | None, yes: bool, **request: Any
) -> None:
    """It never prints what it finds. Without --detect it uses the detectors in CONVLOG_MASK, or else all five.

    If holds keep some of it from --redact, the rest is masked and the exit code is 4.
    """
    log, names = settings.open(), [name.strip() for each in detect for name in each.split(",")]

    def act(dry_run: bool, **options: Any) -> convlog.Scan:
        return log.scan(names or None, redact=not dry_run, **options)

    request["dry_run"] |= not redact
    _removing(settings, act, _show_scan, yes, receipt, **request)


def _read_receipt(file: IO[bytes]) -> str:
    """A copy that failed leaves an empty file, which must not pass for a restore that is complete."""
    text = file.read().decode("utf-8-sig", "replace").removesuffix("\n")
    if not text.strip():
        raise convlog.InvalidInputError(f"{file.name} is empty, so nothing was erased; give a file that holds receipts")
    return text


def _confirmed(
    act: Callable[..., Report], show: Callable[[Printer, Report], None], yes: bool, /, **request: Any
) -> Report:
    if not (yes or request["dry_run"]):
        show(err, act(**request | {"dry_run": True}))
        prompts.confirm()
    with progress("Working", "events") as advance:
        return act(**request, progress=advance)


def _removing(
    settings: Settings,
    act: Callable[..., Report],
    show: Callable[[Printer, Report], None],
    yes: bool,
    path: Path | None,
    /,
    **request: Any,
) -> Report:
    """The receipt's file is opened first, so that a bad path removes nothing. A failure still tells what was done."""
    with path.open("a", encoding="utf-8") if path and not request["dry_run"] else nullcontext() as file:
        try:
            report = _confirmed(act, show, yes, **request)
        except BaseException as error:
            done = getattr(error, "report", None)
            if done and (done.receipt or getattr(done, "held", None) or getattr(done, "unmatched", None)):
                _deliver(settings, done, show, file)
            raise
        _deliver(settings, report, show, file)
    return report


def _deliver(settings: Settings, report: Report, show: Callable[[Printer, Report], None], file: IO[str] | None) -> None:
    try:
        if file:
            file.write(report.receipt)
            files.sync(file)
    except OSError:
        err.line("The change is made, but its receipt could not be saved. `convlog receipt` prints it again.")
        raise
    finally:
        _print(settings, report, show)


def _print(settings: Settings, report: Report, show: Callable[[Printer, Report], None]) -> None:
    if settings.json:
        print_json(report)
    else:
        show(out, report)
    if report.scrub_error:
        err.line(f"The old bytes are still in the database's files; run this again. The cause: {report.scrub_error}")
    elif not (report.scrubbed or report.dry_run or settings.json):
        out.line("A reader keeps the old bytes in SQLite's files. They are scrubbed once it closes.")


def _show_erasure(to: Printer, report: convlog.Erasure) -> None:
    who = f"{counted(len(report.users), 'user')} and {counted(len(report.sessions), 'session')}"
    size = f"{counted(report.events, 'event')}, with {counted(report.facts, 'change')} to facts"
    to.line(("Would erase" if report.dry_run else "Erased", "bold"), f" {who}: {size}.")
    _some(to, [f"user {name!r}" for name in report.users])
    _some(to, [f"session {name!r}" for name in report.sessions])
    for number, noun, planned, done in (
        (report.deleted, "session", "Would delete", "Deleted"),
        (report.masked, "event", "Would mask", "Masked"),
        (report.holds, "hold", "Would place", "Placed"),
        (report.releases, "hold", "Would release", "Released"),
        (report.tokens, "token", "Would revoke", "Revoked"),
    ):
        if number:
            to.line((planned if report.dry_run else done, "bold"), f" {counted(number, noun)}.")
    if report.unmatched:
        to.line("A redacted text was not found in these events, and may still be there:")
        _some(to, [f"session {name!r}, version {at}" if name else "a user's fact" for name, at in report.unmatched])
    if report.quoted_in:
        to.line("Calls in other sessions quoted those facts, and still hold them; `convlog redact` masks text there:")
        _some(to, [f"session {name!r}, version {version}" for name, version in report.quoted_in])
    if report.held:
        to.line(f"Holds keep {counted(len(report.held), 'session')}:")
        _some(to, [f"session {name!r}" for name in report.held])


def _show_redaction(to: Printer, report: convlog.Redaction) -> None:
    size = f"{counted(report.events, 'event')}, in {counted(len(report.sessions), 'session')}"
    to.line(("Would mask" if report.dry_run else "Masked", "bold"), f" the text in {size}.")
    _some(to, [f"session {name!r}: {counted(len(found), 'event')}" for name, found in report.sessions.items()])


def _show_scan(to: Printer, report: convlog.Scan) -> None:
    def place(found: convlog.Finding) -> str:
        if found.session is not None:
            return f"session {found.session!r}"
        return "the administrative record" if found.user is None else f"user {found.user!r}"

    to.line(
        ("Scanned", "bold"), f" {counted(report.scanned, 'event')}, and found{':' if report.findings else ' nothing.'}"
    )
    _some(to, [f"{each.detector} in {place(each)}: {counted(len(each.versions), 'event')}" for each in report.findings])
    if not report.dry_run:
        to.line(("Masked", "bold"), f" {counted(report.redacted, 'event')}.")
    if report.held:
        to.line("Holds keep what was found in:")
        _some(to, list(map(repr, report.held)))


def _some(to: Printer, lines: list[str]) -> None:
    for line in lines[:_SHOWN]:
        to.line("  ", line, hang=2)
    if len(lines) > _SHOWN:
        to.line(f"  and {len(lines) - _SHOWN:,} more, which --json lists")
