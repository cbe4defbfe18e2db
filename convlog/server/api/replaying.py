"""Fixtures, and the reports of experiments. No route starts an experiment, so the server needs no provider's key."""

from typing import Annotated

import msgspec
from litestar import Response
from litestar.params import JSONBody

import convlog
from convlog.server.api.shapes import RequestBody, SessionId, get, name_parameter, post
from convlog.server.gate import Caller
from convlog.server.paging import LARGEST

ExperimentName = Annotated[str, name_parameter(description="The experiment's name.")]


class MakeFixture(RequestBody):
    mask: Annotated[list[Annotated[str, msgspec.Meta(max_length=4096)]], msgspec.Meta(max_length=100)] = []
    after: Annotated[int, msgspec.Meta(ge=0, le=LARGEST)] = 0


class Experiments(msgspec.Struct):
    items: list[convlog.ExperimentInfo]


@post("/fixture", "read", slow=True, media_type="application/octet-stream")
def fixture(caller: Caller, session: SessionId, data: JSONBody[MakeFixture]) -> Response[bytes]:
    """A session's recorded calls, as a file for tests.

    The texts to `mask` go in the body, which no access log keeps.
    """
    text = caller.log.fixture(session, mask=data.mask, after=data.after, actor=caller.name)
    return Response(text.encode(), media_type="application/octet-stream")


@get("/experiments", "read", slow=True)
def experiments(caller: Caller) -> Experiments:
    """Experiments, newest first."""
    return Experiments(caller.log.experiments())


@get("/experiment", "read", slow=True)
def experiment(caller: Caller, name: ExperimentName) -> convlog.Experiment:
    """An experiment's report, with each recorded answer beside the new one."""
    return caller.log.experiment_report(name)


ROUTES = [fixture, experiments, experiment]
