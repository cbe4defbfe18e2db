"""Every feature through each interface, and on each shape of input. It prints two tables in Markdown."""

from collections.abc import Iterator

from benchmarks.breadth import interfaces, shapes
from benchmarks.harness import Place


def run(place: Place) -> Iterator[str]:
    for rows in (interfaces.table(place), shapes.table(place)):
        heading = next(rows)
        yield "\n| " + " | ".join(heading) + " |\n" + "|---" * len(heading) + "|"
        for row in rows:
            yield "| " + " | ".join(row) + " |"
