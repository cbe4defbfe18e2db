"""The list of experiments, and one experiment's recorded answers beside its new ones."""

from convlog.server.gate import Caller
from convlog.server.inspector.links import Key, Text, Version, id_of
from convlog.server.inspector.rendering import Html, get, render

_PAGE = 25


@get("/experiments", "read", slow=True)
def experiments(caller: Caller, start: Version = None) -> Html:
    found, start = caller.log.experiments(), start or 0
    return render("experiments", caller, shown=found[start : start + _PAGE], start=start, size=_PAGE, total=len(found))


@get("/experiments/{key:str}", "read", slow=True, noted=False)
def experiment(caller: Caller, key: Key, only: Text = "", start: Version = None) -> Html:
    """`only` is a status, or "changed". The page quotes each case's session, so each is noted as viewed."""
    report, start = caller.log.experiment_report(id_of(key)), start or 0
    cases = [case for case in report.cases if only in ("", case.status) or (only == "changed" and case.changed)]
    shown = cases[start : start + _PAGE]
    for session in dict.fromkeys(case.session for case in shown):
        caller.saw("experiment", session=session)
    return render(
        "experiment", caller, report=report, cases=shown, only=only, start=start, size=_PAGE, total=len(cases)
    )


ROUTES = [experiments, experiment]
