"""Runs an experiment's trials on threads."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from queue import SimpleQueue
from typing import Any

from convlog.errors import InvalidInputError
from convlog.experiments import requests, sending
from convlog.experiments.plans import Place
from convlog.experiments.reports import ExperimentCase
from convlog.experiments.trials import Means, Trial
from convlog.recording import apis, clients


def clients_for(names: Sequence[str], client: object) -> dict[str, Any]:
    """A recording client for each API. `client` may be a function from an API's name to a client."""
    found = {}
    for name in names:
        given = client(name) if callable(client) else client
        if not clients.module_for(given).can_send(given, apis.named(name)):
            raise InvalidInputError(
                f"some of the calls were made to the API {name!r}, which needs a sync client of its own SDK, not "
                f"{type(given).__name__}; choose calls by `api`, or give a function from an API's name to a client"
            )
        found[name] = sending.recording(given)
    return found


def judge_for(client: object) -> tuple[str, Any]:
    for name in requests.JUDGE_APIS:
        if clients.module_for(client).can_send(client, apis.named(name)):
            return name, sending.recording(client)
    raise InvalidInputError(f"the judge needs a sync client of a provider's SDK, not {type(client).__name__}")


def run(
    trials: Iterable[tuple[Place, Trial | None]],
    fresh: set[Place],
    means: Means,
    concurrency: int,
    tell: Callable[[int], object],
) -> list[ExperimentCase | None]:
    """Each trial's case, in order. If this is interrupted, the calls under way still end and are stored.

    There are more threads than calls at a time, so that reading, forking and storing answers take no call's place.
    """
    cases: list[ExperimentCase | None] = []
    pending: dict[Future[ExperimentCase | None], int] = {}
    ended: SimpleQueue[Future[ExperimentCase | None]] = SimpleQueue()
    threads = concurrency + concurrency // 2 + 1

    def collect(down_to: int) -> None:
        while len(pending) > down_to:
            future = ended.get()
            cases[pending.pop(future)] = future.result()
            tell(len(cases) - len(pending))

    with ThreadPoolExecutor(threads, "convlog-experiment") as pool:
        try:
            for place, trial in trials:
                cases.append(None)
                pending[future := pool.submit(_run, trial, means, place in fresh)] = len(cases) - 1
                future.add_done_callback(ended.put)
                collect(2 * threads)
            collect(0)
        except BaseException:
            means.sender.ended = "it was interrupted"
            pool.shutdown(cancel_futures=True)
            raise
    return cases


def _run(trial: Trial | None, means: Means, fresh: bool) -> ExperimentCase | None:
    return trial.run(means, fresh) if trial else None
