"""fork, tree and diff."""

import sys
from collections.abc import Iterator
from datetime import datetime
from itertools import takewhile

import click

import convlog
from convlog.cli import times, views
from convlog.cli.exits import Code
from convlog.cli.options import Settings, actor_option, command, existing
from convlog.cli.output import counted, err, out, print_json


@command
@click.argument("parent", metavar="SESSION")
@click.option("--at", type=times.point, help="Fork at a version, or at a date and time. Default: now.")
@click.option("--before", type=int, metavar="VERSION", help="Fork just before this message.")
@click.option("--id", metavar="ID", help="The fork's id. Default: a random one.")
@click.option("--sandbox", is_flag=True, help="Keep the facts learned in the fork from the user's memory.")
@actor_option
def fork(
    settings: Settings,
    parent: str,
    at: int | datetime | None,
    before: int | None,
    id: str | None,
    sandbox: bool,
    actor: str | None,
) -> None:
    info = settings.open().session(parent).fork(at, before=before, id=id, sandbox=sandbox, actor=actor).info()
    if settings.json:
        print_json(info)
    else:
        err.line(f"Forked {info.parent} at version {info.forked_at}.")
        out.line(info.id)


@command
@click.argument("id", metavar="SESSION")
def tree(settings: Settings, id: str) -> None:
    members = settings.open().session(id).family()
    if settings.json:
        print_json(iter(members))
    else:
        views.family(members, id)


@command
@click.argument("first", metavar="SESSION")
@click.argument("second", metavar="[OTHER]", required=False)
@click.option("--at", type=times.point, help="Take SESSION at a version, or at a date and time.")
def diff(settings: Settings, first: str, second: str | None, at: int | datetime | None) -> None:
    """With --at and no OTHER, compare a session with its own past. The exit code is 1 if the transcripts differ."""
    if second is None and at is None:
        raise click.UsageError("Name another session, or a point in this one's past with --at.")
    log = settings.open()
    chat, other = existing(log, first), existing(log, first if second is None else second)
    left, right = chat.at(chat.version if at is None else at), other.at(other.version)
    found = left.difference(right)
    last = found.shared.version if found.shared else 0
    shared = sum(1 for _ in takewhile(lambda entry: entry.version <= last, left.transcript()))
    rests = None if found.same else (_rest(left, found.left), _rest(right, found.right))
    if settings.json:
        sides = [
            {"id": past.id, "version": past.version, "entries": rest}
            for past, rest in zip((left, right), rests or ([], []), strict=True)
        ]
        print_json({"same": rests is None, "shared": shared, "left": sides[0], "right": sides[1]})
    elif rests is None:
        out.line(f"The transcripts are the same ({counted(shared, 'message')}).")
    else:
        out.line(f"The transcripts share {counted(shared, 'message')}, then differ.")
        for past, rest, mark, style in ((left, rests[0], "-", "bold red"), (right, rests[1], "+", "bold green")):
            out.line()
            out.line((f"{mark * 3} {past.id} at version {past.version}", style))
            entry = None
            for entry in rest:
                views.entry(entry, f"{mark} ")
            if entry is None:
                out.line(("    (nothing more)", "dim"))
    if rests is not None:
        sys.exit(Code.PROBLEMS)


def _rest(past: convlog.Past, first: convlog.Entry | None) -> Iterator[convlog.Entry]:
    return past.transcript(first.version - 1) if first else iter(())
