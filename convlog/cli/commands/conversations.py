"""conversations, alternatives, switch, label, delete and users."""

import sys
from itertools import islice

import click

import convlog
from convlog.cli import times, views
from convlog.cli.options import Settings, actor_option, command, existing
from convlog.cli.output import Part, err, out, print_json

_session = click.argument("id", metavar="SESSION")
_limit = click.option("--limit", type=click.IntRange(0, sys.maxsize), metavar="N", help="At most this many.")
_family = click.option("--family", is_flag=True, help="Do it to every branch of the conversation.")


@command
@click.option("--user", metavar="USER", help="Only this user's.")
@click.option("--archived", is_flag=True, help="Also those that are archived.")
@click.option("--deleted", is_flag=True, help="Also those that are deleted, and not yet erased.")
@click.option("--after", metavar="CURSOR", help="Go on from the row that has this cursor in --json.")
@_limit
def conversations(
    settings: Settings, user: str | None, archived: bool, deleted: bool, after: str | None, limit: int | None
) -> None:
    log = settings.open()
    found = log.conversations(user=user, archived=archived, deleted=deleted, after=after, limit=limit)
    if settings.json:
        print_json(found)
    elif not out.table(["CONVERSATION", "CURRENT", "USER", "UPDATED", ""], map(_row, found)):
        err.line(f"No conversations found in tenant {log.tenant!r}.")


@command
@_session
@click.argument("version", type=int)
def alternatives(settings: Settings, id: str, version: int) -> None:
    found = settings.open().session(id).alternatives(version)
    if settings.json:
        print_json(iter(found))
        return
    for number, entry in enumerate(found, 1):
        views.message(entry.message, f"v{entry.version}", f"{number} of {len(found)}, in {entry.session}")


@command
@_session
@actor_option
def switch(settings: Settings, id: str, actor: str | None) -> None:
    """Facts that rest on other branches' messages are withdrawn, and those that rest on this one's are restored."""
    version = settings.open().session(id).switch(actor=actor)
    settings.report({"version": version}, f"{id} is the current branch.")


@command
@_session
@click.option("--title", metavar="TEXT", help="An empty one removes the title.")
@click.option("--archive/--unarchive", "archived", default=None, help="Hide it from the conversations, or show it.")
@_family
@actor_option
def label(
    settings: Settings, id: str, title: str | None, archived: bool | None, family: bool, actor: str | None
) -> None:
    version = existing(settings.open(), id).label(title=title, archived=archived, family=family, actor=actor)
    settings.report({"version": version}, f"Labelled {id}{' and its other branches' if family else ''}.")


@command
@_session
@_family
@actor_option
def delete(settings: Settings, id: str, family: bool, actor: str | None) -> None:
    """It stays stored, under the opaque id that is printed, until `convlog expire` erases it."""
    opaque = existing(settings.open(), id).delete(family=family, actor=actor)
    settings.report(
        {"opaque_id": opaque}, f"Deleted {id}{' and its family' if family else ''}. Its opaque id is {opaque}."
    )


@command
@_limit
def users(settings: Settings, limit: int | None) -> None:
    log = settings.open()
    found = islice(log.users(), limit)
    if settings.json:
        print_json(found)
    elif not out.table(["USER"], ([user.id] for user in found)):
        err.line(f"No users found in tenant {log.tenant!r}.")


def _row(row: convlog.ConversationInfo) -> list[Part]:
    notes = [row.title and f'"{row.title}"', row.archived and "archived", row.deleted and "deleted"]
    updated = times.local(row.updated, "minutes")
    return [(row.id, "cyan"), row.current, row.user or "-", updated, ", ".join(note for note in notes if note)]
