"""approvals, approve and deny."""

from collections.abc import Callable

import click

import convlog
from convlog.cli import times
from convlog.cli.options import Settings, command, existing, login_name
from convlog.cli.output import err, out, print_json


@command
@click.argument("session", required=False)
@click.option("--user", metavar="USER", help="Only this user's.")
def approvals(settings: Settings, session: str | None, user: str | None) -> None:
    """With a SESSION, list every approval of its fork family, decided or not."""
    log = settings.open()
    found = log.approvals(user=user) if session is None else existing(log, session, user).approvals()
    if settings.json:
        print_json(found)
    elif not found:
        err.line("Nothing is waiting for approval." if session is None else f"Session {session!r} has no approvals.")
    else:
        for approval in found:
            _show(approval)


def _deciding(decide: Callable[..., convlog.Approval]) -> click.Command:
    @click.argument("session")
    @click.argument("id")
    @click.option("--actor", metavar="NAME", default=login_name, help="Who decides. Default: your login name.")
    @click.option("--comment", metavar="TEXT", help="Why, for the audit trail.")
    def run(settings: Settings, session: str, id: str, actor: str, comment: str | None) -> None:
        decided = decide(existing(settings.open(), session), id, actor=actor, comment=comment)
        (print_json if settings.json else _show)(decided)

    return command(run, decide.__name__)


approve = _deciding(convlog.Session.approve)
deny = _deciding(convlog.Session.deny)


def _show(approval: convlog.Approval) -> None:
    """Print approvals with their whole arguments, since those are what is being approved."""
    status = (approval.status, {"waiting": "yellow", "denied": "red"}.get(approval.status, "green"))
    sandbox = [("  in a sandbox", "yellow")] if approval.sandbox else []
    out.line((approval.session, "bold"), "  ", (approval.id, "bold"), "  ", status, *sandbox)
    out.line("    ", (approval.tool, "cyan"), " ", approval.arguments, hang=6)
    asked = f"asked {times.with_zone(approval.time)}" + _some(" by ", approval.actor) + _some(" for ", approval.user)
    out.line("    ", (asked + _some(": ", approval.reason), "dim"), hang=6)
    if approval.decided_at:
        decided = f"decided {times.with_zone(approval.decided_at)} by {approval.decided_by}"
        out.line("    ", (decided + _some(": ", approval.comment), "dim"), hang=6)


def _some(lead: str, text: str | None) -> str:
    return lead + text if text else ""
