"""search."""

import re
from datetime import datetime

import click

import convlog
from convlog.cli import times, views
from convlog.cli.options import Settings, command
from convlog.cli.output import Part, err, out, print_json


@command
@click.argument("words", nargs=-1, metavar="[TEXT]...")
@click.option("--user", metavar="USER", help="Only in this user's sessions.")
@click.option("--since", type=times.instant, metavar="TIME", help="Said at or after this time.")
@click.option("--until", type=times.instant, metavar="TIME", help="Said before this time.")
@click.option("--role", "roles", multiple=True, metavar="ROLE", help="Such as user, assistant or tool. Repeatable.")
@click.option("--phrase", metavar="TEXT", help="With exactly these words, in this order.")
@click.option("--limit", type=click.IntRange(min=0), default=20, metavar="N", help="At most this many. Default: 20.")
@click.option("--using", default="search", metavar="TABLE", help="'meaning', or a table of your own.")
@click.option("--sandboxes", is_flag=True, help="In sandbox forks too.")
@click.option("--full", is_flag=True, help="Show whole messages.")
def search(
    settings: Settings,
    words: tuple[str, ...],
    user: str | None,
    since: datetime | None,
    until: datetime | None,
    roles: tuple[str, ...],
    phrase: str | None,
    limit: int,
    using: str,
    sandboxes: bool,
    full: bool,
) -> None:
    """A search reads the log, unless `convlog follow search` has stored an index."""
    if not words and phrase is None:
        raise click.UsageError("give some TEXT to search for, or a --phrase")
    hits = settings.open().search(
        " ".join(words),
        user=user,
        since=since,
        until=until,
        role=roles or None,
        phrase=phrase,
        limit=limit,
        using=using,
        sandboxes=sandboxes,
    )
    if settings.json:
        print_json(hits)
    else:
        for hit in hits:
            _print(hit, full)
    if hits.more:
        err.line(f"More messages match than these {limit:,}; raise --limit to see them.")
    elif not (hits or settings.json):
        err.line("No messages found.")


def _print(hit: "convlog.Hit", full: bool) -> None:
    role = views.role(convlog.read_message(hit.message).role)
    note = f"  {times.with_zone(hit.time)}" + (f"  user {hit.user}" if hit.user else "")
    title = f"  {hit.title}" if hit.title else ""
    out.line((hit.session or "", "bold"), f" v{hit.version} ", role, (note, "dim"), title)
    if full:
        out.block(convlog.message_text(hit.message), 4)
        return
    excerpt = hit.excerpt
    pieces: list[Part] = [(re.sub(r"\s+", " ", text), "reverse" if match else "") for text, match in excerpt.pieces()]
    out.line("    ..." if excerpt.cut_before else "    ", *pieces, "..." if excerpt.cut_after else "", hang=4)
