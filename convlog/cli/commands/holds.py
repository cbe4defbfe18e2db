"""hold, release, holds and actions."""

from collections.abc import Callable, Iterable

import click

import convlog
from convlog.cli import times
from convlog.cli.options import Settings, command, record_options, require_subject, subject_options
from convlog.cli.output import err, out, print_json


def _changing_a_hold(change: Callable[..., convlog.Action], done: str) -> click.Command:
    @subject_options
    @record_options
    def run(settings: Settings, user: str | None, session: str | None, actor: str | None, reason: str | None) -> None:
        require_subject(user, session)
        action = change(settings.open(), user=user, session=session, actor=actor, reason=reason)
        settings.report(action, f"{done} {action.scope}.")

    return command(run, change.__name__)


hold = _changing_a_hold(convlog.Log.hold, "Placed a hold on")
release = _changing_a_hold(convlog.Log.release, "Released")


@command
def holds(settings: Settings) -> None:
    _list(settings, settings.open().holds())


@command
def actions(settings: Settings) -> None:
    _list(settings, settings.open().actions())


def _list(settings: Settings, found: Iterable[convlog.Action]) -> None:
    rows = (
        [times.local(a.time), a.action + " (failed)" * a.failed, a.scope, a.actor or "", a.reason or ""] for a in found
    )
    if settings.json:
        print_json(found)
    elif not out.table(["TIME", "ACTION", "ON", "ACTOR", "REASON"], rows):
        err.line(("There are none.", "dim"))
