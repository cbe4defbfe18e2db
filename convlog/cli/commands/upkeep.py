"""migrate, tenants, keygen and change-key."""

import os

import click

import convlog
from convlog.cli import prompts
from convlog.cli.options import Settings, command, record_options
from convlog.cli.output import err, out, print_json


@command
@click.option("--app-role", metavar="ROLE", help="Let this Postgres role read and append, but not update or delete.")
def migrate(settings: Settings, app_role: str | None) -> None:
    convlog.migrate(settings.store_url(), app_role=app_role)
    granted = f" Role {app_role} may read and append." if app_role else ""
    settings.report({"migrated": True, "app_role": app_role}, f"The store is up to date.{granted}")


@command
@click.option("--shards", type=click.IntRange(1), help="How many shards to make. Default: citus.shard_count.")
def distribute(settings: Settings, shards: int | None) -> None:
    """Reads and writes wait until the rows are copied. If it is interrupted, the store is left as it was."""
    spread = convlog.distribute(settings.store_url(), shards=shards)
    settings.report(spread, f"The store is sharded by tenant. Shards: {spread.shards}. Nodes: {spread.nodes}.")


@command
def tenants(settings: Settings) -> None:
    names = settings.open().tenants()
    if settings.json:
        print_json(names)
    else:
        for name in names:
            out.line(name)


@command
def keygen(settings: Settings) -> None:
    key = convlog.generate_key()
    settings.report({"key": key}, key)
    if out.console:
        err.line(("Set it as CONVLOG_KEY before a store's first write. If you lose it, the data is lost.", "dim"))


@command
@prompts.yes_option
@record_options
def change_key(settings: Settings, yes: bool, actor: str | None, reason: str | None) -> None:
    """The new key is CONVLOG_NEW_KEY, or else is asked for or read from standard input."""
    log, key = settings.open(), os.environ.get("CONVLOG_NEW_KEY")
    key = prompts.secret("New key") if key is None else key
    if not yes:
        err.line("Every tenant of this store would open only with the new key. If you lose it, the data is lost.")
        err.line("A running process that was not given the new key will be refused from then on.")
        prompts.confirm()
    log.change_key(key, actor=actor, reason=reason)
    done = "The key is changed. Set CONVLOG_KEY to the new one wherever the store is opened."
    settings.report({"changed": True}, done)
