"""Prints an experiment's report."""

import re
from decimal import Decimal
from itertools import zip_longest

import convlog
from convlog.cli.output import counted, err, escaped, out

_WIDTH, _MOST_LINES = 120, 24  # the width outside a terminal, and the lines shown of an answer
_STYLES = {"passed": "green", "answered": "", "pending": "dim"}


def announcement(planned: convlog.Experiment) -> str:
    left = [case for case in planned.cases if case.after is None]
    words = f"Experiment {planned.name} has {counted(planned.calls, 'call')}"
    if len(left) < planned.calls:
        words += f", of which {planned.calls - len(left):,} are already answered"
    if left and None not in (costs := [case.before.cost for case in left]):
        words += f". Those to send cost {_dollars(sum(filter(None, costs), Decimal()))} when they were recorded"
    return words + (". Each answer takes one more call, to the judge." if planned.judge else ".")


def _dollars(cost: Decimal) -> str:
    """Four decimals, or as many as show two digits of a smaller cost."""
    return f"${cost:,.{max(4, 1 - cost.adjusted()) if cost else 4}f}"


def counts(info: convlog.ExperimentInfo) -> str:
    return ", ".join(f"{count:,} {status}" for status, count in info.counts.items())


def report(experiment: convlog.Experiment, show: int) -> None:
    """Failures come first, then the other answers that changed."""
    notable = [case for case in experiment.cases if case.changed or case.status not in _STYLES]
    notable.sort(key=lambda case: case.status in _STYLES)
    for case in notable[:show]:
        _case(case)
    if len(notable) > show:
        err.line((f"{len(notable) - show:,} more failed or changed; see them with --show or --json.", "dim"))
    totals = {"recorded": experiment.before, "new": experiment.after, "judge": experiment.judging}
    rows = [
        [
            name,
            *map(_figure, (each.calls, each.input, each.output)),
            _figure(None) if each.cost is None else _dollars(each.cost),
        ]
        + [_figure(seconds, "{:.2f} s") for seconds in (each.median_latency, each.p95_latency)]
        for name, each in totals.items()
        if each.calls
    ]
    out.table(["", "calls", "input tokens", "output tokens", "cost", "median", "p95"], rows)
    summary = f"{counts(experiment) or 'no calls'}; {experiment.changed:,} changed"
    out.line((f"{experiment.name}: ", "bold"), (summary, "green" if experiment.ok else "red"))
    if labelled := sum(case.model_labelled for case in experiment.cases):
        out.line(f"Model-labelled, by {experiment.judge_model}: {counted(labelled, 'verdict')}.")
    if experiment.removed:
        out.line(f"Left out, since their sessions were deleted or erased: {counted(experiment.removed, 'call')}.")
    if "lost" in experiment.counts:
        out.line("A lost call may have been billed, so only --resend sends it again.")


def _case(case: convlog.ExperimentCase) -> None:
    status = case.status + (" (model-labelled)" if case.model_labelled else "")
    out.line((f"=== Call v{case.version} of {case.session}  ", "bold"), (status, _STYLES.get(case.status, "red")))
    for label, text in (("Asked", case.question), ("Why", case.reason)):
        if text:
            out.line("    ", (f"{label}: {' '.join(text.split())}", "dim"), hang=6, clip=label == "Asked")
    if case.after:
        from rich.cells import set_cell_size

        width = max(((out.console.width if out.console else _WIDTH) - 7) // 2, 10)
        sides = (_column(answer, title, width) for answer, title in ((case.before, "recorded"), (case.after, "new")))
        for index, (left, right) in enumerate(zip_longest(*sides, fillvalue="")):
            style = "" if index else "bold"
            out.line("    ", (set_cell_size(left, width), style), (" | ", "dim"), (right, style))
    out.line()


def _column(answer: convlog.ExperimentAnswer, title: str, width: int) -> list[str]:
    from rich.console import Console
    from rich.text import Text

    said = [f"{title}: {answer.model}", *re.split(r"\r?\n", answer.text), *(f"-> {c}" for c in answer.tool_calls)]
    wrapped = Text("\n".join(escaped(line.expandtabs(4)) for line in said)).wrap(Console(), width)
    lines = [line.plain.rstrip() for line in wrapped]
    return lines if len(lines) <= _MOST_LINES else [*lines[:_MOST_LINES], f"({len(lines) - _MOST_LINES} more lines)"]


def _figure(value: float | Decimal | None, form: str = "{:,}") -> str:
    return "unknown" if value is None else form.format(value)
