"""How messages, facts and fork families look, for every command that shows them."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import msgspec

import convlog
from convlog.cli import times
from convlog.cli.output import Part, out

_ROLE_STYLES = {"user": "bold cyan", "assistant": "bold green", "tool": "bold yellow"}


def compact(value: object) -> str:
    return msgspec.json.encode(value).decode()


def role(name: str) -> Part:
    return name, _ROLE_STYLES.get(name, "bold magenta")


def message(value: dict[str, Any], label: str = "", note: str = "", meta: dict[str, Any] | None = None) -> None:
    reading, parts = convlog.read_message(value), convlog.message_parts(value, meta)
    out.line()
    out.line((label, "bold"), role(reading.role), (note, "dim"))
    for part in parts:
        if part.kind == "call":
            out.line("    ", (f"{part.label} {part.name}", "yellow"), " ", part.text, hang=6)
            continue
        if part.kind != "text" and (part.kind != "result" or reading.role != "tool" or part.failed):
            out.line("    ", (f"[{' '.join(filter(None, (part.label, part.name)))}]", "dim"))
        if part.text:
            out.block(part.text, 4, "" if part.kind == "text" else "dim")
    if not parts:
        out.line("    ", ("[no text]", "dim"))


def entry(shown: convlog.Entry, mark: str = "") -> None:
    by = f"  by {shown.actor}" if shown.actor else ""
    edited = f"  replaced at v{shown.replaced}" if shown.replaced else ""
    message(shown.message, f"{mark}v{shown.version} ", f"  {times.with_zone(shown.time)}{by}{edited}", shown.meta)


def facts(known: Iterable[convlog.Fact]) -> None:
    for fact in known:
        out.line((fact.name, "bold"), " = ", compact(fact.value), hang=4)
        out.line("    ", (_source(fact), "dim"), hang=4)
        if fact.replaced:
            out.line("    ", (f"replaced {compact(fact.replaced.value)}", "dim"), hang=4)


def family(members: list[convlog.SessionInfo], chosen: str) -> None:
    children = defaultdict(list)
    for member in members:
        children[member.parent].append(member)
    stack = [(root, "", "") for root in reversed(children[None])]  # not recursion, since forks can be of any depth
    while stack:
        member, branch, below = stack.pop()
        notes = [] if member.forked_at is None else [f"forked at v{member.forked_at}"]
        notes += [f"now at v{member.version}", *labels(member)]
        name = (member.id, "bold cyan" if member.id == chosen else "bold")
        out.line((branch, "dim"), name, "  ", (", ".join(notes), "dim"))
        for index, child in enumerate(reversed(children[member.id])):
            stack.append((child, below + ("├─ " if index else "└─ "), below + ("│  " if index else "   ")))


def labels(info: convlog.SessionInfo) -> list[str]:
    candidates = {"sandbox": info.sandbox, "archived": info.archived, f'"{info.title}"': info.title}
    return [label for label, applies in candidates.items() if applies]


def _source(fact: convlog.Fact) -> str:
    place = "outside any session" if fact.session is None else f"in {fact.session} at v{fact.version}"
    about = "" if fact.about is None else f", from message v{fact.about}"
    by = f", by {fact.actor}" if fact.actor else ""
    return f"set {place}{about}{by}, {times.with_zone(fact.time)}"
