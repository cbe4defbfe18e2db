import argparse
import gc
import os
import platform
import sys
import time
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path

import psycopg

from benchmarks.harness import Place
from benchmarks.peers import adapters, report, work
from benchmarks.peers.report import Result
from benchmarks.peers.stores import STORES
from benchmarks.peers.stores.bare import Bare
from benchmarks.writers import WRITERS
from lib.cluster import Cluster

_ROOT = Path(__file__).parents[3]


def measure(place: Place) -> Iterator[Result]:
    middling, long = place.scaled(1000, 100) // 2 * 2, place.scaled(10_000, 200) // 2 * 2
    for length in (20, middling, long):
        yield Result(f"A turn at {length:,} messages", "ms", work.turns(place, length), aim=2)
    yield Result(f"An uncached turn at {middling:,}", "ms", work.turns(place, middling, cached=False), aim=2)
    apart = work.turns_on_two_hosts(place, 20, delay=0.001)
    yield Result("Two hosts in turn, 1 ms away", "ms", apart, aim=1.15, floor=apart.pop(Bare.label))
    yield Result(f"A fork within {middling:,} messages", "ms", work.forks(place, middling), aim=2)
    for name, delay in ((f"{WRITERS} writers", 0), (f"{WRITERS} writers, 2 ms commits", 2000)):
        yield Result(name, "appends/s", work.writers(place, delay), aim=1, higher_is_better=True)
    yield Result("Bytes stored", "per byte of text", work.size(place))


def conditions(cluster: Cluster, load: float) -> str:
    with psycopg.connect(cluster.url()) as connection:
        major, minor = divmod(connection.info.server_version, 10000)
    packages = ", ".join(f"{name} {version(name)}" for name in dict.fromkeys(store.package for store in STORES))
    frameworks = ", ".join(f"{name} {version(name)}" for name in ("langgraph", "google-adk", "pydantic-ai-slim"))
    return (
        f"{platform.system()} on {platform.machine()}, {os.cpu_count()} cores, with a load average of {load:.1f} "
        f"before the run. Python {platform.python_version()}, Postgres {major}.{minor}.\n"
        f"{packages}, {frameworks}."
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench --peers", description="Times the same work on other stores.")
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("--publish", action="store_true", help="write the results into docs/background/peers.md")
    choice.add_argument("--scale", type=float, default=1.0, help="shrink the work: 0.1 gives a quick look")
    parser.add_argument(
        "--adapters", nargs="*", choices=adapters.NAMES, help="measure only the frameworks' adapters: these, or all"
    )
    options, load, start, results = parser.parse_args(), os.getloadavg()[0], time.monotonic(), []
    if options.publish and options.adapters is not None:
        parser.error("--publish replaces all the results, so it cannot be used with --adapters")
    gc.freeze()  # or one store's garbage collections would walk all the others' modules
    with Cluster() as cluster:
        place, figures = Place(cluster.folder, cluster, options.scale), []
        for result in measure(place) if options.adapters is None else ():
            print(
                f"{time.monotonic() - start:4.0f} s  {result.measure}: {result.lead:.2f}", file=sys.stderr, flush=True
            )
            results.append(result)
        for figure in adapters.measure(place, options.adapters or adapters.NAMES):
            print(
                f"{time.monotonic() - start:4.0f} s  {figure.measure}: {figure.value:.3g}", file=sys.stderr, flush=True
            )
            figures.append(figure)
        if not results:
            print(adapters.markdown(figures))
            return
        text = report.markdown(results, f"{adapters.markdown(figures)}\n{conditions(cluster, load)}")
    print(text)
    plot = _ROOT / ("docs/background" if options.publish else "dist") / "peers.svg"
    plot.parent.mkdir(exist_ok=True)
    report.plot(results, plot)
    if options.publish:
        report.publish(text, _ROOT / "docs" / "background" / "peers.md")
    print(f"The plot is {plot}", file=sys.stderr)


if __name__ == "__main__":
    main()
