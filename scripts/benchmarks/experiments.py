"""An experiment against the same calls sent unrecorded, through the same client and as many at a time."""

import random
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import openai

import convlog
from benchmarks.harness import Figure, Place, conversation, record, text

AT_A_TIME, MODEL_SECONDS = 32, 0.2


def run(place: Place) -> Iterator[Figure]:
    chance = random.Random(0)
    requests = [
        {"model": "small", "messages": [*conversation(4, chance), {"role": "user", "content": text(150, chance)}]}
        for _ in range(place.scaled(1000, 2))
    ]
    url = place.new_url()
    with convlog.open(url) as log:
        for number, request in enumerate(requests):
            record(log.session(f"s{number}", user=f"u{number}"), request, text(650, chance))
    with (
        _slow_model() as base_url,
        convlog.open(url) as log,
        openai.OpenAI(base_url=base_url, api_key="none") as client,
    ):

        def send(request: dict[str, Any]) -> None:
            client.chat.completions.create(**request)

        send(requests[0])
        log.experiment(client, limit=1)
        start, processor = time.perf_counter(), time.process_time()
        with ThreadPoolExecutor(AT_A_TIME) as pool:
            list(pool.map(send, requests))
        middle, spent = time.perf_counter(), time.process_time()
        report = log.experiment(client, limit=len(requests), model="large", concurrency=AT_A_TIME)
        seconds, plain = time.perf_counter() - middle, middle - start
        each = [1e3 * used / len(requests) for used in (time.process_time() - spent, spent - processor)]
    assert report.ok and report.calls == len(requests)
    yield Figure(
        f"An experiment of {len(requests):,} calls, {AT_A_TIME} at a time, against unrecorded ones",
        seconds / plain,
        at_most=1.25,
        detail=f"{seconds:.2f} against {plain:.2f} s; processor {each[0]:.1f} against {each[1]:.1f} ms a call",
    )


@contextmanager
def _slow_model() -> Iterator[str]:
    command = [sys.executable, "-m", "lib.slow_model", str(MODEL_SECONDS)]
    with subprocess.Popen(
        command, cwd=Path(__file__).parents[1], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as server:
        assert server.stdout
        yield server.stdout.readline().strip()
