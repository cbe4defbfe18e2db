"""experiment and experiments."""

import os
import pkgutil
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import IO, Any

import click

import convlog
from convlog.cli import experiment_views, times
from convlog.cli.exits import Code
from convlog.cli.options import Settings, actor_option, command, stacked
from convlog.cli.output import counted, err, out, print_json, progress
from convlog.cli.prompts import yes_option
from convlog.cli.sdks import client_for

_JUDGE_APIS = ["chat/completions", "messages", "generateContent", "converse"]


def _function(name: str) -> Any:
    """An option's type: a function, in a module of the current folder or an installed one."""
    sys.path.insert(0, os.getcwd())
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError, SyntaxError) as error:
        raise click.BadParameter(f"{error}; name a function like checks:is_polite") from None


_report_options = stacked(
    click.option("--pass-rate", type=click.FloatRange(0, 1), help="Exit with 0 if this share passes. Default: all."),
    click.option("--show", type=click.IntRange(0), default=20, show_default=True, help="The most answers to show."),
)


@command
@click.option("--name", metavar="NAME", help="A name that was used resumes that experiment. Default: a new one.")
@click.option("--session", "sessions", multiple=True, metavar="SESSION", help="Its calls. It can be repeated.")
@click.option("--search", metavar="WORDS", help="The calls that wrote or answered a message with these words.")
@click.option("--phrase", metavar="TEXT", help="The same, for an exact phrase.")
@click.option("--feedback", metavar="NAME", help="The calls whose answers have feedback of this name, such as rating.")
@click.option("--min-score", type=float, metavar="N", help="Those with feedback of at least this score.")
@click.option("--max-score", type=float, metavar="N", help="Those with at most this score. 0 is a thumb down.")
@click.option("--user", metavar="USER", help="Only this user's calls.")
@click.option("--since", type=times.instant, metavar="TIME", help="The calls from this time.")
@click.option("--until", type=times.instant, metavar="TIME", help="The calls before this time.")
@click.option("--api", metavar="API", help="Only the calls to this API, such as chat/completions or messages.")
@click.option("--limit", type=click.IntRange(1), metavar="N", help="At most so many calls.")
@click.option("--model", metavar="MODEL", help="The model to ask. Default: each call's own.")
@click.option("--base-url", metavar="URL", help="Its endpoint. Default: the one that the call's SDK would use.")
@click.option("--instructions", metavar="TEXT", help="A system prompt in place of the recorded one.")
@click.option("--instructions-file", type=click.File(encoding="utf-8-sig"), help="The same, from a file.")
@click.option("--change", type=_function, metavar="MODULE:FUNCTION", help="It edits each request's JSON.")
@click.option("--check", type=_function, metavar="MODULE:FUNCTION", help="It gets the old and the new call.")
@click.option("--judge", metavar="CRITERION", help="What a judging model requires of each answer.")
@click.option("--judge-model", metavar="MODEL")
@click.option("--judge-api", type=click.Choice(_JUDGE_APIS), help="Default: the calls' SDK and endpoint.")
@click.option("--judge-base-url", metavar="URL", help="The judge's endpoint. Its API is then by default OpenAI's.")
@click.option("--concurrency", type=click.IntRange(1), default=8, show_default=True, help="Calls at a time.")
@click.option("--resend", is_flag=True, help="Also send again the calls that may have been billed and gave nothing.")
@click.option("--dry-run", is_flag=True, help="Only say how many calls there are.")
@_report_options
@yes_option
@actor_option
def experiment(
    settings: Settings,
    sessions: tuple[str, ...],
    base_url: str | None,
    instructions_file: IO[str] | None,
    judge_api: str | None,
    judge_base_url: str | None,
    dry_run: bool,
    pass_rate: float | None,
    show: int,
    yes: bool,
    **options: Any,
) -> None:
    """A call must meet every condition that is given. No tool is run. The exit code is 1 unless all calls pass.

    Calls go through the SDK of their API, which reads OPENAI_API_KEY, ANTHROPIC_API_KEY, GEMINI_API_KEY or AWS's usual
    settings.
    """
    if instructions_file:
        options["instructions"] = _instructions(instructions_file, options["instructions"])
    run = partial(settings.open().experiment, partial(client_for, base_url=base_url), sessions=sessions or None)
    planned = run(**options, dry_run=True)
    err.line(experiment_views.announcement(planned))
    if dry_run:
        return print_json(planned) if settings.json else None
    if not yes and sys.stdin.isatty():
        click.confirm("Send them?", abort=True, err=True)
    err.line((f"To resume it, run the same command with --name {planned.name}", "dim"))
    total = planned.calls + planned.removed
    options |= {"name": planned.name, "limit": total}  # so that calls made meanwhile do not add to the number stated
    if judge_api or judge_base_url:
        options["judge_client"] = client_for(judge_api or _JUDGE_APIS[0], judge_base_url)
    with _stopping() as stop, _progress(total) as tell:
        report = run(**options, progress=tell, stop=stop)
    return _conclude(settings, report, pass_rate, show)


@command
@click.argument("name", required=False)
@_report_options
def experiments(settings: Settings, name: str | None, pass_rate: float | None, show: int) -> None:
    """With a NAME, the exit code is that of `convlog experiment`."""
    log = settings.open()
    if name is not None:
        return _conclude(settings, log.experiment_report(name), pass_rate, show)
    if settings.json:
        return print_json(log.experiments())
    rows = (
        [info.name, times.local(info.created), info.model or "", f"{info.calls:,}", experiment_views.counts(info)]
        for info in log.experiments()
    )
    if not out.table(["name", "created", "model", "calls", "last run"], rows):
        err.line("There are no experiments.")
    return None


def _conclude(settings: Settings, report: convlog.Experiment, pass_rate: float | None, show: int) -> None:
    if settings.json:
        print_json(report)
    else:
        experiment_views.report(report, show)
    if report.stopped:
        err.line((f"The run ended early: {report.stopped}. Resume it with --name {report.name}", "yellow"))
        sys.exit(Code.UNAVAILABLE)
    if not (report.ok or (pass_rate is not None and report.calls and report.pass_rate >= pass_rate)):
        sys.exit(Code.PROBLEMS)


def _instructions(file: IO[str], given: str | None) -> str:
    if given is not None:
        raise click.UsageError("Choose --instructions or --instructions-file.")
    try:
        return file.read()
    except UnicodeDecodeError:
        raise click.BadParameter("it is not UTF-8", param_hint="--instructions-file") from None


@contextmanager
def _stopping() -> Iterator[threading.Event]:
    """SIGTERM lets the calls under way end, since they are paid for. Ctrl-C does so by itself."""
    stop = threading.Event()
    before = signal.signal(signal.SIGTERM, lambda *_: stop.set())
    try:
        yield stop
    finally:
        signal.signal(signal.SIGTERM, before)


@contextmanager
def _progress(total: int) -> Iterator[Callable[[int, int], None]]:
    """A bar on a terminal, and elsewhere a line for each tenth."""
    shown = 0
    with progress("Sending", total=total) as advance:

        def tell(done: int, total: int) -> None:
            nonlocal shown
            advance(done - shown)
            if not err.console and done * 10 // total > shown * 10 // total:
                err.line(f"{done:,} of {counted(total, 'call')}")
            shown = done

        yield tell
