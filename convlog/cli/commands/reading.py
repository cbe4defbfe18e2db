"""sessions, show, memory and audit."""

import sys
from datetime import datetime
from itertools import islice
from typing import Any

import click

import convlog
from convlog.cli import times, views
from convlog.cli.options import Settings, command, existing
from convlog.cli.output import Part, counted, err, out, print_json

_COUNT = click.IntRange(min=0)
_ALL = sys.maxsize
_at = click.option("--at", type=times.point, help="As it stood at a version, or at a date and time.")


@command
@click.option("--user", metavar="USER", help="Only this user's.")
@click.option("--since", type=times.instant, metavar="TIME", help="Last active at or after this time.")
@click.option("--until", type=times.instant, metavar="TIME", help="Last active before this time.")
@click.option("--said", is_flag=True, help="Go by when messages were said, which for imported ones is in their source.")
@click.option("--limit", type=_COUNT, metavar="N", help="At most this many.")
def sessions(
    settings: Settings, user: str | None, since: datetime | None, until: datetime | None, said: bool, limit: int | None
) -> None:
    log = settings.open()
    found = islice(
        log.sessions(user=user, since=since, until=until, by="said" if said else "written"), limit and min(limit, _ALL)
    )
    if settings.json:
        print_json(found)
    elif not out.table(["SESSION", "USER", "VERSION", "SAID" if said else "UPDATED", ""], map(_session_row, found)):
        err.line(f"No sessions found in tenant {log.tenant!r}.")


@command
@click.argument("id", metavar="SESSION")
@_at
@click.option("--last", type=_COUNT, metavar="N", help="Only the last N messages of the transcript.")
@click.option(
    "--window",
    type=_COUNT,
    is_flag=False,
    flag_value=_ALL,
    metavar="[N]",
    help="What a model would be sent: the instructions, the summary and the newest N messages.",
)
@click.option("--tokens", type=_COUNT, metavar="N", help="The window that fits about N tokens.")
@click.option("--alternate", is_flag=True, help="The window, with neighbours of one role joined.")
def show(
    settings: Settings,
    id: str,
    at: int | datetime | None,
    last: int | None,
    window: int | None,
    tokens: int | None,
    alternate: bool,
) -> None:
    windowed = window is not None or tokens is not None or alternate
    if windowed and last is not None:
        raise click.UsageError("--last is for the transcript; for the window, use --window N.")
    chat = existing(settings.open(), id)
    past = chat.at(chat.version if at is None else at)
    if windowed:
        messages = past.window(None if window == _ALL else window, tokens=tokens, alternate=alternate)
        if settings.json:
            return print_json(messages)
        _heading(chat, past)
        size = sum(map(convlog.estimate_tokens, messages))
        out.line((f"The window: {counted(len(messages), 'message')}, about {counted(size, 'token')}", "dim"))
        for message in messages:
            views.message(message)
        return None
    entries = past.transcript() if last is None else iter(past.entries(limit=min(last, _ALL)))
    if settings.json:
        return print_json(entries)
    _heading(chat, past)
    for entry in entries:
        views.entry(entry)
    return None


@command
@click.argument("user", required=False)
@click.option("--session", metavar="SESSION", help="The facts that this session sees.")
@_at
def memory(settings: Settings, user: str | None, session: str | None, at: int | datetime | None) -> None:
    if session is None and user is None:
        raise click.UsageError("Name a USER, or a session with --session.")
    if session is None and isinstance(at, int):
        raise click.UsageError("A version belongs to a session: add --session, or give --at a time.")
    log = settings.open()
    chat = log.session(user=user) if session is None else existing(log, session, user)
    facts = (chat if at is None else chat.at(at)).facts()
    if settings.json:
        print_json(facts)
    elif facts:
        views.facts(facts.values())
    else:
        err.line("No facts are known.")


@command
@click.argument("id", metavar="SESSION")
@_at
@click.option("--full", is_flag=True, help="On a terminal, wrap long details instead of cutting them.")
def audit(settings: Settings, id: str, at: int | datetime | None, full: bool) -> None:
    chat = existing(settings.open(), id)
    past = chat.at(chat.version if at is None else at)
    rows = past.view("audit")
    if settings.json:
        print_json(iter(rows))
        return
    _heading(chat, past)
    out.line()
    out.table(["", "TIME", "WHO", "WHAT"], map(_audit_row, rows), clip=not full)
    if waiting := [f"{row['tool']} (v{row['version']})" for row in rows if row["status"] == "open"]:
        out.line()
        out.line((f"{counted(len(waiting), 'tool call')} left open: ", "bold yellow"), ", ".join(waiting))


def _heading(chat: convlog.Session, past: convlog.Past) -> None:
    info, version = chat.info(), past.version
    notes = [f"version {version}" + ("" if version == info.version else f" of {info.version}")]
    notes += [f"user {info.user}"] if info.user else []
    notes += [f"forked from {info.parent} at v{info.forked_at}"] if info.parent else []
    notes += [f'"{title}"'] if (title := past.title) else []
    out.line((chat.id, "bold"), "  ", ", ".join(notes))


def _session_row(info: convlog.SessionInfo) -> list[Part]:
    notes = views.labels(info) + ([f"fork of {info.parent}"] if info.parent else [])
    notes += [f"begun {times.local(info.created, 'minutes')}"] if info.imported else []
    return [
        (info.id, "cyan"),
        info.user or "-",
        str(info.version),
        times.local(info.said or info.updated, "minutes"),
        ", ".join(notes),
    ]


def _audit_row(row: dict[str, Any]) -> list[Part]:
    status = "" if row["status"] in (None, "answered") else f"[{row['status']}] "
    action = " ".join(filter(None, (row["action"], row["tool"])))
    what = ": ".join(filter(None, ("" if action == "message-appended" else action, row["detail"])))
    who = "/".join(filter(None, (row["role"], row["actor"])))
    style = "dim" if row["status"] == "retracted" else "yellow" if status else ""
    return [f"v{row['version']}", (times.local(row["time"]), "dim"), who or "-", (status + what, style)]
