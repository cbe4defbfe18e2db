"""Each section of `scripts/bench` still runs. At this scale its figures mean nothing, so no value is looked at."""

import importlib

import pytest

from benchmarks.__main__ import BENCHMARKS, line
from benchmarks.harness import Place

NEED_THE_CORPUS = {"size", "recall"}
RUNS = [*((name, "postgres") for name in BENCHMARKS), ("turns", "sqlite"), ("size", "sqlite")]


@pytest.mark.parametrize(("name", "store"), RUNS)
def test_a_section_ends_and_yields_its_figures(request, tmp_path, name, store):
    if name in NEED_THE_CORPUS:
        request.getfixturevalue("corpus")
    place = Place(tmp_path, request.getfixturevalue("cluster") if store == "postgres" else None, scale=0.0001)
    figures = importlib.import_module(f"benchmarks.{name}").run(place)
    assert [figure if isinstance(figure, str) else line(figure) for figure in figures]
