import argparse
import importlib
import tempfile
from contextlib import nullcontext
from pathlib import Path

from benchmarks.harness import Figure, Place
from lib.cluster import Cluster

BENCHMARKS = [
    "turns",
    "memory",
    "writers",
    "size",
    "recording",
    "providers",
    "experiments",
    "bulk",
    "importing",
    "tables",
    "parquet",
    "privacy",
    "masking",
    "search",
    "recall",
    "frameworks",
    "proof",
    "growth",
    "paging",
    "conversations",
    "http",
    "proxy",
    "start",
    "breadth",
]
STORES = ["postgres", "sqlite"]


def line(figure: Figure) -> str:
    goal = f"at most {figure.at_most}" if figure.at_most else f"at least {figure.at_least}" if figure.at_least else ""
    value = f"{figure.value:,.{0 if figure.value >= 50 else 2}f} {figure.unit}"
    return f"  {figure.measure:<72}{value:>10}  {goal:<14}{'MISSED' if figure.missed else '':<8}{figure.detail}"


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench", description="Measures convlog, as ratios within one run.")
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(BENCHMARKS)}; all by default")
    parser.add_argument("--store", choices=STORES, help="only this store")
    parser.add_argument("--scale", type=float, default=1.0, help="shrink the work: 0.1 gives a quick look")
    options = parser.parse_args()
    if unknown := set(options.names) - set(BENCHMARKS):
        parser.error(f"no benchmark is named {unknown.pop()!r}")
    for store in [options.store] if options.store else STORES:
        print(store, flush=True)
        for name in options.names or BENCHMARKS:
            with (
                tempfile.TemporaryDirectory() as folder,
                Cluster() if store == "postgres" else nullcontext() as cluster,
            ):
                for figure in importlib.import_module(f"benchmarks.{name}").run(
                    Place(Path(folder), cluster, options.scale)
                ):
                    print(figure if isinstance(figure, str) else line(figure), flush=True)


if __name__ == "__main__":
    main()
