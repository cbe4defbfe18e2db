"""Evidence that the first release wrote still verifies, with convlog and without it."""

import gzip
import io
import json
import runpy
from pathlib import Path

import msgspec
import pytest

import convlog

FOLDER = Path(__file__).parent / "evidence-1"
EXPECTED = json.loads((FOLDER / "expected.json").read_bytes())
outsider = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "verify_evidence.py"))["verify"]


@pytest.mark.parametrize("name", EXPECTED["files"])
def test_evidence_of_the_first_release_proves_what_it_did(name):
    data, key = gzip.decompress((FOLDER / f"{name}.html.gz").read_bytes()), EXPECTED["public_key"]
    drawn = io.BytesIO()
    report = convlog.verify_evidence(io.BytesIO(data), key, checkpoint=EXPECTED["checkpoint"], transcript=drawn)
    assert (report.problem, msgspec.to_builtins(report.sessions)) == (None, EXPECTED["files"][name])
    assert len(outsider(data, key)) == len(report.sessions)
    assert drawn.getvalue().count(b"<article") == data.count(b"<article")


def test_evidence_of_format_2_still_verifies():
    stem = FOLDER.parent / "format-2" / "sqlite-keyed"
    expected, data = json.loads(stem.with_suffix(".json").read_bytes()), stem.with_suffix(".html.gz").read_bytes()
    report = convlog.verify_evidence(io.BytesIO(gzip.decompress(data)), expected["public_key"])
    assert report.problem is None
    assert len(outsider(gzip.decompress(data), expected["public_key"])) == len(report.sessions) > 1
