"""Runs functions in other threads or forked processes, released together, and hands back what came of them."""

import multiprocessing
import signal
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor

FORK = multiprocessing.get_context("fork")
PATIENCE = 60  # seconds after which a wait counts as a hang


class Child:
    """A forked process that runs `work`."""

    def __init__(self, work, *arguments):
        self._results, results = FORK.Pipe(duplex=False)

        def main():
            try:
                results.send((work(*arguments), None))
            except BaseException:
                results.send((None, traceback.format_exc()))

        self.process = FORK.Process(target=main, daemon=True)
        self.process.start()
        results.close()

    def result(self):
        try:
            assert self._results.poll(PATIENCE), "the child hung"
            value, failure = self._results.recv()
        finally:
            self.kill()
        assert failure is None, failure
        return value

    def kill(self):
        self.process.kill()
        self.process.join()
        self._results.close()


def in_processes(count, work):
    """Each calls `work(index, together)`. `together()` returns once all have called it."""
    barrier = FORK.Barrier(count, timeout=PATIENCE)
    return [child.result() for child in [Child(work, index, barrier.wait) for index in range(count)]]


def in_threads(count, work):
    """The same in threads."""
    barrier = threading.Barrier(count, timeout=PATIENCE)
    with ThreadPoolExecutor(count) as threads:
        return list(threads.map(work, range(count), [barrier.wait] * count))


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "it never came true"
        time.sleep(0.01)


def heed_ctrl_c():
    """A `preexec_fn`. Tests that are run in the background inherit an ignored SIGINT, and would pass that on."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)
