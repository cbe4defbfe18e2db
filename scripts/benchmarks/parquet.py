"""Exporting the audit table of a million messages as Parquet, against the same as CSV."""

import multiprocessing
import resource
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import convlog
from benchmarks import large
from benchmarks.harness import Figure, Place
from convlog import formats


def run(place: Place) -> Iterator[Figure]:
    url = place.new_url()
    large.fill(url, range(place.scaled(10_000, 2)))
    rows, csv, _ = _export(url, place.folder / "audit.csv")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:  # so that its peak memory is its own
        _, parquet, megabytes = process.submit(_export, url, place.folder / "audit.parquet").result()
    detail = f"{parquet:.1f} against {csv:.1f} s"
    yield Figure(f"{rows:,} rows to Parquet, against CSV", parquet / csv, at_most=1, detail=detail)
    yield Figure("Its peak memory", megabytes, "MB", at_most=300)


def _export(url: str, path: Path) -> tuple[int, float, float]:
    """The rows, the seconds with pyarrow's import, and the peak memory in megabytes."""
    start = time.perf_counter()
    with convlog.open(url) as log, path.open("wb") as file:
        rows = formats.export_file(log, file, table="audit", format=path.suffix[1:]).messages
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return rows, time.perf_counter() - start, peak / (2**20 if sys.platform == "darwin" else 2**10)
