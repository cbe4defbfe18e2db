"""projections, follow, rebuild and drop."""

import logging
import sys

import click

import convlog
from convlog.cli import stopping
from convlog.cli.exits import Code, complain
from convlog.cli.monitoring import Monitoring, monitored
from convlog.cli.options import Settings, command
from convlog.cli.output import counted, out, print_json, progress

all_tenants = click.option("--all-tenants", is_flag=True, help="For every tenant, not only this one.")


@command
def projections(settings: Settings) -> None:
    """The exit code is 1 if a projection has an error."""
    statuses = settings.open().status()
    if settings.json:
        print_json(statuses)
    else:
        width = max((len(status.name) for status in statuses), default=0)
        for status in statuses:
            shape = f"{status.shape:<5}  v{status.version}" if status.shape else "not in this code"
            out.line((status.name.ljust(width), "bold"), f"  {shape}  ", _standing(status), hang=width + 2)
            if status.error:
                out.line(" " * (width + 2), (status.error, "red"), hang=width + 2)
    if any(status.error for status in statuses):
        sys.exit(Code.PROBLEMS)


def _standing(status: convlog.Status) -> str:
    if status.lag is None:
        return {"fold": "always current", "table": "not stored; computed when asked for"}.get(status.shape or "", "")
    parts = [f"v{status.stored_version} stored as {status.table}"] if status.table else []
    parts += [f"building v{status.building}"] if status.building else []
    return ", ".join([*parts, f"{counted(status.lag, 'event')} behind" if status.lag else "up to date"])


@command
@click.argument("names", nargs=-1, required=True, metavar="NAME...")
@click.option("--once", is_flag=True, help="Catch up, and stop.")
@all_tenants
@monitored
def follow(settings: Settings, names: tuple[str, ...], once: bool, all_tenants: bool, monitoring: Monitoring) -> None:
    """Stored tables hold plain text, even in a store that has a key."""
    log = settings.open()
    if not once:
        monitoring.start(log, all_tenants=all_tenants, tables=names)
        with stopping.on_signal():
            logging.getLogger("convlog").info("Following %s. Press Ctrl-C to stop.", ", ".join(names))
            log.follow(*names, all_tenants=all_tenants)
        return
    done = []
    for name in names:
        try:
            with progress(f"Catching up {name}", "events") as advance:
                done.append(result := log.catch_up(name, all_tenants=all_tenants, progress=advance))
        except convlog.ProjectionError as error:  # one broken plug-in does not hold up the others
            complain(error)
            continue
        if not settings.json:
            out.line(f"Applied {counted(result.events, 'event')} to {result.table}.", _waiting(result.waiting_for))
    if settings.json:
        print_json(done)
    if len(done) < len(names):
        sys.exit(Code.PROJECTION)


@command
@click.argument("name", required=False)
@click.option(
    "--all", "everything", is_flag=True, help="Every projection. A stored table is only checked, unless named."
)
@click.option("--check", is_flag=True, help="Change nothing, and report where a stored view differs from the log.")
@all_tenants
def rebuild(settings: Settings, name: str | None, everything: bool, check: bool, all_tenants: bool) -> None:
    """The exit code is 1 if a check finds a difference."""
    if everything == (name is not None):
        raise click.UsageError("Name one projection, or pass --all.")
    log = settings.open()
    statuses = log.status() if everything else []
    tables = {status.name for status in statuses if status.shape == "table"}
    ours = [each.name for each in statuses if each.name in log.projections and (each.shape or each.lag is None)]
    names, done = ours if name is None else [name], []
    for each in names:
        checking = check or each in tables  # only a command that names a table may write its plain text
        try:
            with progress(f"{'Checking' if checking else 'Rebuilding'} {each}", "events") as advance:
                done.append(result := log.rebuild(each, check=checking, all_tenants=all_tenants, progress=advance))
        except convlog.ProjectionError as error:
            complain(error)
            continue
        if not settings.json:
            _report(result, checking)
    if settings.json:
        print_json(done)
    if len(done) < len(names):
        sys.exit(Code.PROJECTION)
    if not all(result.ok for result in done):
        sys.exit(Code.PROBLEMS)


def _report(result: convlog.Rebuilt, checked: bool) -> None:
    subject, events = f"{result.name} (version {result.version})", counted(result.events, "event")
    for difference in result.differences:
        place = f"session {difference.session!r}, version {difference.version}: " if difference.session else ""
        out.line(f"{result.name}: {place}{difference.problem}", hang=2)
    if not result.stored:
        out.line(f"Derived {subject} from {events}. It is not stored.")
    elif not checked:
        out.line(f"Rebuilt {subject} from {events}.", _waiting(result.waiting_for))
    elif result.ok:
        out.line(f"Checked {subject} against {events}: no difference.")
    else:
        found = counted(result.differing, "difference")
        out.line((found, "bold red"), f" in {subject}. `convlog rebuild {result.name}` mends it.")


def _waiting(tenants: int) -> str:
    return f" Before it is swapped in, it waits for {counted(tenants, 'tenant')}; see --all-tenants." if tenants else ""


@command
@click.argument("name")
@click.option("--version", type=int, help="Only this version, such as one that was abandoned.")
@all_tenants
def drop(settings: Settings, name: str, version: int | None, all_tenants: bool) -> None:
    which = name if version is None else f"version {version} of {name}"
    if not settings.open().drop_table(name, version=version, all_tenants=all_tenants):
        raise convlog.NotFoundError(f"table {name!r} is not stored" if version is None else f"{which} is not stored")
    settings.report({"dropped": name}, f"Dropped {which}. `convlog follow {name}` stores it again.")
