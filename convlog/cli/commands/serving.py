"""serve, grant, tokens and revoke."""

import logging
import os
import sys
from contextlib import suppress
from datetime import UTC, datetime
from importlib.util import find_spec

import click

import convlog
from convlog.cli import keys, stopping, times
from convlog.cli.monitoring import Monitoring, monitored
from convlog.cli.options import Settings, actor_option, command, record_options
from convlog.cli.output import err, out, print_json

_log = logging.getLogger("convlog")


@command
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option("--port", type=click.IntRange(0, 65535), default=8700, show_default=True, help="0 takes a free one.")
@click.option("--allow-host", "names", multiple=True, metavar="NAME", help="A name by which clients reach it.")
@click.option(
    "--signing-key", metavar="FILE", help="The file of the key that signs evidence. Default: CONVLOG_SIGNING_KEY."
)
@monitored
def serve(
    settings: Settings, host: str, port: int, names: tuple[str, ...], signing_key: str | None, monitoring: Monitoring
) -> None:
    """If the tenant has no token, the address is a sign-in link that lasts for this run."""
    if not all(map(find_spec, ("litestar", "uvicorn", "jinja2", "prometheus_client"))):
        raise click.ClickException("the server is an extra; in your clone of convlog, run: pip install '.[server]'")
    from convlog import server

    key, secret = keys.signing(signing_key, None, None, None)["signing_key"], os.environ.get("CONVLOG_COOKIE_SECRET")
    with server.listen(host, port) as listener:
        log, port = settings.open(create=True), listener.getsockname()[1]
        token = None if log.tokens() else server.run_token()
        hosts = server.host_names(host, port, names)
        app = server.create_app(log, hosts=hosts, run_token=token, secret=secret, signing_key=key)
        url = f"http://{hosts[0]}"
        click.get_current_context().with_resource(stopping.on_signal())
        monitoring.start(log)
        if settings.json:
            print_json({"url": url, "token": token})
        elif token:
            _log.info("Tenant %r has no token, so this link signs you in as its admin until you stop it:", log.tenant)
            out.line(f"{url}/sign-in#{token}")
        else:
            out.line(url)
        if not server.is_loopback(listener):
            _log.warning("This is plain HTTP: put TLS in front of it, and name it with --allow-host.")
        sys.stdout.flush()
        server.run(app, listener)


def _expiry(text: str) -> datetime:
    with suppress(click.BadParameter, OverflowError):
        return datetime.now(UTC) + times.duration(text)
    return times.instant(text)


@command
@click.argument("name")
@click.option("--role", type=click.Choice(["read", "write", "review", "admin"]), default="read", show_default=True)
@click.option("--user", metavar="ID", help="Reach only this user.")
@click.option("--expires", type=_expiry, metavar="TIME", help="Like 12h or 30d, or a date and time.")
@actor_option
def grant(
    settings: Settings, name: str, role: convlog.Role, user: str | None, expires: datetime | None, actor: str | None
) -> None:
    """Events that are written with the token get NAME as their actor."""
    log = settings.open(create=True)
    secret = log.create_token(name, role, user=user, expires=expires, actor=actor)
    limits = {"user": user, "expires": expires}
    settings.report({"name": name, "role": role, "tenant": log.tenant, "token": secret} | limits, secret)
    if out.console:
        err.line(("Keep it now: only its hash is stored.", "dim"))


@command
def tokens(settings: Settings) -> None:
    found = settings.open().tokens()
    rows = (
        [t.role, times.local(t.created), times.local(t.expires) if t.expires else "", t.user or "", t.name]
        for t in found
    )
    if settings.json:
        print_json(found)
    elif not out.table(["ROLE", "CREATED", "EXPIRES", "USER", "NAME"], rows):
        err.line("There are no tokens. `convlog grant NAME` makes one.")


@command
@click.argument("name")
@record_options
def revoke(settings: Settings, name: str, actor: str | None, reason: str | None) -> None:
    settings.open().revoke_token(name, actor=actor, reason=reason)
    settings.report({"revoked": name}, f"Revoked {name!r}.")
