"""replay, rerun and fixture."""

import sys
from datetime import datetime
from pathlib import Path
from typing import IO, Any

import click
import msgspec

import convlog
from convlog.cli import files, times, views
from convlog.cli.exits import Code, complain
from convlog.cli.options import Settings, actor_option, command, existing
from convlog.cli.output import counted, err, out, print_json
from convlog.cli.sdks import client_for

_FIELDS = (
    "session version answered time api model purpose retry actor "
    "status latency usage cost error interrupted streamed exact"
).split()
_AT = "The call behind this version, or the last one up to this date and time."


@command
@click.argument("id", metavar="SESSION")
@click.option("--at", type=times.point, help=f"{_AT} Default: every call.")
@click.option("--raw", is_flag=True, help="Print the request's exact bytes. Without --at, a newline follows each.")
def replay(settings: Settings, id: str, at: int | datetime | None, raw: bool) -> None:
    if raw and settings.json:
        raise click.UsageError("Choose --raw or --json.")
    chat = existing(settings.open(), id)
    calls = chat.calls() if at is None else [chat.call(chat.at(at).version)]
    if settings.json:
        return print_json(map(_described, calls))
    if not calls:
        err.line(f"Session {id!r} has no recorded calls.")
    for call in calls:
        if raw:
            _raw(call, b"\n" if at is None else b"")
        else:
            _heading(call)
            _told(call)
            _said(call, "The model said")
    return None


@command
@click.argument("id", metavar="SESSION")
@click.option("--at", type=times.point, help=f"{_AT} Default: the last call.")
@click.option("--model", required=True, metavar="MODEL", help="The model to ask.")
@click.option("--base-url", metavar="URL", help="Its endpoint. Default: the one that the call's SDK would use.")
@click.option("--id", "fork", metavar="ID", help="The fork's id. Default: a random one.")
@actor_option
def rerun(
    settings: Settings,
    id: str,
    at: int | datetime | None,
    model: str,
    base_url: str | None,
    fork: str | None,
    actor: str | None,
) -> None:
    """The new call is kept in a trial fork, and no tool is run.

    It goes through the SDK of the call's API, which reads OPENAI_API_KEY, ANTHROPIC_API_KEY, GEMINI_API_KEY or AWS's
    usual settings.
    """
    chat = existing(settings.open(), id)
    before = chat.call(None if at is None else chat.at(at).version)
    after = chat.rerun(before.version, client_for(before.api, base_url), model=model, id=fork, actor=actor)
    if settings.json:
        print_json({"recorded": _described(before), "rerun": _described(after)})
    else:
        _heading(before)
        _said(before, f"{before.model} said")
        _heading(after)
        _said(after, f"{after.model} said")
    if after.error:
        complain(f"{model} did not answer: {after.error}")
        sys.exit(Code.UNAVAILABLE)


@command
@click.argument("id", metavar="SESSION")
@click.option("--output", "-o", type=click.Path(dir_okay=False, path_type=Path), help="Default: standard output.")
@click.option("--mask", multiple=True, metavar="TEXT", help="A text to mask. It can be repeated.")
@click.option(
    "--mask-file",
    type=click.File(encoding="utf-8-sig"),
    help="Texts to mask, one to a line, which keeps them out of the shell's history. - is standard input.",
)
@click.option("--after", type=click.IntRange(0), default=0, metavar="VERSION", help="Only the calls after this.")
@actor_option
def fixture(
    settings: Settings,
    id: str,
    output: Path | None,
    mask: tuple[str, ...],
    mask_file: IO[str] | None,
    after: int,
    actor: str | None,
) -> None:
    """In a test, convlog.testing.playback(FILE) answers from it with no store, key or network."""
    try:
        texts = [*mask, *filter(None, map(str.strip, mask_file or ()))]
    except UnicodeDecodeError:
        raise click.BadParameter("it is not UTF-8", param_hint="--mask-file") from None
    text = settings.open().fixture(id, mask=texts, after=after, actor=actor)
    if output is None:
        files.safe_stdout().write(text.encode())
        return
    with files.replacing(output) as file:
        file.write(text.encode())
    count = len(msgspec.json.decode(text)["calls"])
    settings.report({"file": str(output), "calls": count}, f"Wrote {counted(count, 'call')} to {output}.")


def _described(call: convlog.Call) -> dict[str, Any]:
    fields = {name: getattr(call, name) for name in _FIELDS} | {"usage": msgspec.structs.asdict(call.usage)}
    return fields | {"request": call.request.decode(errors="replace"), "response": call.response}


def _raw(call: convlog.Call, end: bytes) -> None:
    if not call.exact:
        err.line(f"Call {call.version} was redacted or held a credential, so these are not the exact bytes.")
    if out.console:
        out.line(call.request.decode(errors="backslashreplace"))
    else:
        sys.stdout.buffer.write(call.request + end)


def _heading(call: convlog.Call) -> None:
    notes = [call.model, times.with_zone(call.time)]
    notes += [f"for {call.purpose}"] if call.purpose else []
    notes += [f"retry {call.retry}"] if call.retry else []
    out.line((f"=== Call v{call.version} of {call.session}", "bold"), "  ", (", ".join(filter(None, notes)), "dim"))
    if not call.exact:
        out.line(("Not byte-exact: redacted, or a credential was withheld.", "yellow"))


def _told(call: convlog.Call) -> None:
    out.line(("--- The model was told", "bold"))
    options, tools, instructions, sent = call.settings, call.tools, call.instructions, call.sent
    if not (options or tools or instructions or sent):
        return out.block(call.request.decode(errors="replace"), 4)
    for name, value in options.items():
        out.line("    ", (f"{name}: {views.compact(value)}", "dim"), hang=6)
    for tool in tools:
        out.line("    ", (f"tool: {views.compact(tool)}", "dim"), hang=6, clip=True)
    if instructions:
        views.message({"role": "instructions", "content": instructions})
    for message in sent:
        views.message(message)
    return out.line()


def _said(call: convlog.Call, title: str) -> None:
    notes = [] if call.latency is None else [f"{call.latency:.2f} s"]
    notes += ["tokens not reported" if (total := call.usage.total) is None else counted(total, "token")]
    notes += [] if call.cost is None else [f"${call.cost:f}"]
    notes += ["interrupted"] if call.interrupted else []
    out.line((f"--- {title}", "bold"), "  ", (", ".join(notes), "dim"))
    for message in call.replies:
        views.message(message)
    if call.error:
        out.line("    ", (f"failed: {call.error}", "red"), hang=6)
    elif call.answered is None:
        out.line("    ", ("No outcome is on record: the call is still running, or its process died.", "dim"))
    out.line()
