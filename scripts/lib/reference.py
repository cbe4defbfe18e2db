"""Writes the tables of docs/reference/python.md from the code's signatures and docstrings. Run it after a change."""

import dataclasses
import inspect
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import convlog

PAGE = Path(__file__).parents[2] / "docs" / "reference" / "python.md"
_PUBLIC = {name: getattr(convlog, name) for name in convlog.__all__}


def page() -> str:
    """The page, with each part between `<!-- name -->` and `<!-- end -->` brought up to date."""
    tables = {
        "functions": _callables((name, each) for name, each in _PUBLIC.items() if inspect.isfunction(each)),
        "Log": _callables(_members(convlog.Log)),
        "Past": _callables(_members(convlog.Past)),
        "Session": _callables(member for member in _members(convlog.Session) if not hasattr(convlog.Past, member[0])),
        "records": _table("Class", "Fields", _records()),
        "errors": _table("Error", "Means", _errors()),
    }
    part = re.compile(r"(<!-- (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)
    return part.sub(lambda match: match[1] + tables[match[2]] + match[3], PAGE.read_text("utf-8"))


def _members(cls: type) -> Iterator[tuple[str, Any]]:
    """In the order of the source."""
    for base in cls.__mro__:
        yield from ((name, getattr(cls, name)) for name in vars(base) if not name.startswith("_"))


def _callables(members: Iterable[tuple[str, Any]]) -> str:
    return _table("Name", "What it does", ((_signature(name, each), _summary(each)) for name, each in members))


def _signature(name: str, function: Any) -> str:
    """`name=` stands for an option whose default is None or empty."""
    if isinstance(function, property):
        return name
    parameters = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    shown = inspect.Signature([each.replace(annotation=each.empty) for each in parameters])
    return name + re.sub(r"=(None|\(\)|datetime\.date\(1, 1, 1\))", "=", str(shown)).replace("'", '"')


def _summary(thing: Any) -> str:
    return " ".join((inspect.getdoc(thing) or "").split("\n\n")[0].split())


def _records() -> Iterator[tuple[str, str]]:
    for name, cls in _PUBLIC.items():
        fields = getattr(cls, "__struct_fields__", None) or getattr(cls, "_fields", None)
        if dataclasses.is_dataclass(cls):
            fields = [field.name for field in dataclasses.fields(cls)]
        if fields:
            properties = [name for name, _ in inspect.getmembers(cls, lambda member: isinstance(member, property))]
            yield name, ", ".join(f"`{field}`" for field in [*fields, *properties] if not field.startswith("_"))


def _errors() -> Iterator[tuple[str, str]]:
    for name, cls in _PUBLIC.items():
        if inspect.isclass(cls) and issubclass(cls, convlog.Error) and cls is not convlog.Error:
            yield name, _summary(cls)


def _table(first: str, second: str, rows: Iterable[tuple[str, str]]) -> str:
    lines = [f"| `{name}` | {text} |\n" for name, text in rows]
    return f"| {first} | {second} |\n|---|---|\n" + "".join(lines)


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
