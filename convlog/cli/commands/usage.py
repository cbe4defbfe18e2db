"""usage and feedback."""

from datetime import UTC, date, datetime, time
from decimal import Decimal

import click

import convlog
from convlog import times as parsing
from convlog.cli import times
from convlog.cli.options import Settings, command, existing, login_name
from convlog.cli.output import counted, err, out, print_json, progress

_COUNTS = ("calls", "input", "cached", "output", "total")


def _day(text: str) -> date:
    try:
        moment = parsing.parse(text, UTC)[0].astimezone(UTC)
    except (ValueError, OverflowError, OSError) as error:
        raise click.BadParameter(f"{text!r}: {error}") from None
    if moment.time() != time():
        raise click.BadParameter(f"{text!r}: usage is counted by days in UTC, so give a date alone")
    return moment.date()


@command
@click.option("--by", metavar="WHAT", multiple=True, help="day, model, user or purpose; or several. Default: day.")
@click.option("--user", metavar="USER", help="Only this user's calls.")
@click.option("--since", type=_day, metavar="DATE", help="From this day, in UTC.")
@click.option("--until", type=_day, metavar="DATE", help="Before this day.")
def usage(settings: Settings, by: tuple[str, ...], user: str | None, since: date | None, until: date | None) -> None:
    """Cost is in US dollars. Erased calls count too, for no user."""
    groups, log = (
        list(dict.fromkeys(name.strip() for names in by or ["day"] for name in names.split(","))),
        settings.open(),
    )
    with progress("Adding up", "calls") as advance:
        found = log.usage(groups, user=user, since=since, until=until, progress=advance)
    if settings.json:
        print_json(found)
    elif not found:
        err.line(("There are no recorded calls.", "dim"))
    else:
        _print_usage(groups, found)


def _print_usage(groups: list[str], found: list[convlog.Spend]) -> None:
    labels = [[str(getattr(spend, name) or "-") for name in groups] for spend in found]
    figures = [_figures([spend]) for spend in found]
    if len(found) > 1:
        labels, figures = [*labels, ["all", *[""] * (len(groups) - 1)]], [*figures, _figures(found)]
    headings = [name.upper() for name in (*_COUNTS, "cost")]
    widths = [max(map(len, column)) for column in zip(headings, *figures, strict=True)]
    headings, *figures = ([*map(str.rjust, row, widths)] for row in [headings, *figures])
    notes = [*map(_lacking, [[spend] for spend in found]), _lacking(found)]
    rows = ([*label, *numbers, note] for label, numbers, note in zip(labels, figures, notes, strict=False))
    out.table([*map(str.upper, groups), *headings, ""], rows)


def _figures(spends: list[convlog.Spend]) -> list[str]:
    def total(name: str) -> int | Decimal | None:
        known = [figure for spend in spends if (figure := getattr(spend, name)) is not None]
        return sum(known) if known else None

    counts = ["?" if (count := total(name)) is None else f"{count:,}" for name in _COUNTS]
    return [*counts, "?" if (cost := total("cost")) is None else f"${cost:,.6f}"]


def _lacking(spends: list[convlog.Spend]) -> str:
    names = {"unpriced": "with no price", "unreported": "with no count", "erased": "erased"}
    counts = {what: sum(getattr(spend, name) for spend in spends) for name, what in names.items()}
    return ", ".join(f"{counted(count, 'call')} {what}" for what, count in counts.items() if count)


@command
@click.argument("id", metavar="[SESSION", required=False)
@click.argument("version", metavar="VERSION]", type=click.IntRange(1), required=False)
@click.option("--score", type=float, help="Any number, such as 1 for good and 0 for bad.")
@click.option("--comment", metavar="TEXT")
@click.option("--withdraw", is_flag=True, help="Take back your feedback.")
@click.option("--name", metavar="NAME", help="What is judged. Default: rating, or in a list, anything.")
@click.option("--actor", metavar="NAME", help="Whose feedback it is. Default: your login name.")
@click.option("--user", metavar="USER", help="List only this user's sessions.")
@click.option("--since", type=times.instant, metavar="TIME", help="List only what was given from this time.")
@click.option("--until", type=times.instant, metavar="TIME", help="List only what was given before it.")
def feedback(
    settings: Settings,
    id: str | None,
    version: int | None,
    score: float | None,
    comment: str | None,
    withdraw: bool,
    name: str | None,
    actor: str | None,
    user: str | None,
    since: datetime | None,
    until: datetime | None,
) -> None:
    """With the VERSION of a message it gives, changes or withdraws feedback. Without one it lists what stands."""
    opines = score is not None or comment is not None
    if id is None or version is None:
        if opines or withdraw or actor:
            raise click.UsageError("name the SESSION and the VERSION of a message")
        _list(settings, settings.open().feedback(session=id, name=name, user=user, since=since, until=until))
        return
    if opines == withdraw or since or until:
        raise click.UsageError("for a message, pass --score, --comment or both; or else --withdraw")
    chat, name, actor = existing(settings.open(), id, user), name or "rating", actor or login_name()
    if withdraw:
        written = chat.withdraw_feedback(version, name=name, actor=actor)
    else:
        written = chat.feedback(version, score, comment=comment, name=name, actor=actor)
    settings.report({"version": written}, f"{'Withdrew' if withdraw else 'Gave'} feedback on message {version}.")


def _list(settings: Settings, found: list[convlog.Feedback]) -> None:
    def row(each: convlog.Feedback) -> list[str]:
        score = "" if each.score is None else f"{each.score:g}"
        return [times.local(each.time), each.session, str(each.message), each.author or "", each.name, score]

    headings = ["TIME", "SESSION", "MESSAGE", "AUTHOR", "NAME", "SCORE", "COMMENT"]
    if settings.json:
        print_json(found)
    elif not out.table(headings, ([*row(each), each.comment or ""] for each in found)):
        err.line(("There is none.", "dim"))
