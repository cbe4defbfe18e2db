"""The results as Markdown and as a plot, and their place in docs/background/peers.md."""

import math
import re
from dataclasses import dataclass
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

OURS = "convlog"
_COLUMNS = 3
_RESULTS = re.compile(r"(?<=<!-- results -->\n).*(?=<!-- end of results -->)", re.DOTALL)


@dataclass(frozen=True)
class Result:
    measure: str
    unit: str
    figures: dict[str, float]
    aim: float | None = None  # how many times as good as the best peer convlog should be
    higher_is_better: bool = False
    floor: float | None = None  # what bare SQL takes

    @property
    def best_peer(self) -> str:
        peers = [label for label in self.figures if label != OURS]
        return (max if self.higher_is_better else min)(peers, key=self.figures.__getitem__)

    @property
    def lead(self) -> float:
        ratio = self.figures[OURS] / self.figures[self.best_peer]
        return ratio if self.higher_is_better else 1 / ratio

    @property
    def verdict(self) -> str:
        if self.lead < 1:
            return "**loses**"
        return "wins" if self.lead >= (self.aim or 1) else "**short of the aim**"


def markdown(results: list[Result], conditions: str) -> str:
    figures = [["", *results[0].figures]]
    figures += [[f"{each.measure}, {each.unit}", *map(_number, each.figures.values())] for each in results]
    leads = [["", "Best peer", "convlog is this many times as good", "Aim", "convlog"]]
    leads += [
        [each.measure, each.best_peer, f"{math.floor(each.lead * 100) / 100:.2f}", str(each.aim or ""), each.verdict]
        for each in results
    ]
    floors = "".join(
        f"{each.measure}: bare SQL takes {_number(each.floor)} {each.unit}, "
        f"and convlog {each.figures[OURS] / each.floor:.2f} times that.\n\n"
        for each in results
        if each.floor
    )
    return f"{_table(figures)}\n{_table(leads)}\n{floors}{conditions}\n"


def plot(results: list[Result], path: Path) -> None:
    rows = math.ceil(len(results) / _COLUMNS)
    figure = Figure(figsize=(10, 2.1 * rows), layout="constrained")
    panels = figure.subplots(rows, _COLUMNS, sharey=True, squeeze=False)
    for panel, result in zip(panels.flat, results, strict=False):
        labels, values = list(result.figures)[::-1], list(result.figures.values())[::-1]
        bars = panel.barh(labels, values, color=["#1f6feb" if label == OURS else "#b0b7c0" for label in labels])
        panel.bar_label(bars, list(map(_number, values)), padding=2, fontsize=8)
        better = "more" if result.higher_is_better else "less"
        panel.set_title(f"{result.measure}\n{result.unit}, {better} is better", fontsize=9, loc="left")
        panel.set(xlim=(0, max(values) * 1.25), xticks=[])
        panel.tick_params(length=0, labelsize=8)
        panel.spines[["top", "right", "bottom"]].set_visible(False)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": OURS}):  # text stays text, and ids stay put
        figure.savefig(path, metadata={"Date": None})


def publish(text: str, page: Path) -> None:
    updated, count = _RESULTS.subn(lambda _: text, page.read_text())
    if not count:
        raise SystemExit(f"{page} has lost the two comments that mark its results")
    page.write_text(updated)


def _number(value: float) -> str:
    return f"{value:,.{0 if value >= 100 else 1 if value >= 10 else 2}f}"


def _table(rows: list[list[str]]) -> str:
    lines = [f"| {' | '.join(row)} |\n" for row in rows]
    return "".join([lines[0], "|---" * len(rows[0]) + "|\n", *lines[1:]])
