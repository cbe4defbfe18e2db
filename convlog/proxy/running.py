"""Runs the proxy on uvicorn, in one process or several."""

import asyncio
import logging
import multiprocessing
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess

import uvicorn

from convlog.proxy.app import Proxy

_WRITE_SECONDS = 5  # for storing the outcomes of the calls that were cut off
_EXIT_SECONDS = 3
_MAX_HEAD_BYTES = 256 << 10  # Convlog-Context may hold whole messages
_IDLE_SECONDS = 620  # longer than load balancers keep an idle connection, so that none is closed as it is reused

_log = logging.getLogger("convlog")


class Server(uvicorn.Server):
    """On SIGTERM or Ctrl-C it takes no new calls, and gives the open ones `grace` seconds to end."""

    def __init__(self, proxy: Proxy, grace: int) -> None:
        self._proxy, self._grace = proxy, grace
        config = uvicorn.Config(
            proxy,
            interface="asgi3",
            http="h11",  # httptools drops the body of a request that offers HTTP/2, as those of Java's client do
            h11_max_incomplete_event_size=_MAX_HEAD_BYTES,
            ws="none",
            lifespan="off",
            access_log=False,  # a URL may hold a key
            log_config=None,
            log_level="error",
            proxy_headers=False,
            server_header=False,
            date_header=False,
            timeout_keep_alive=_IDLE_SECONDS,
            timeout_graceful_shutdown=grace + _WRITE_SECONDS,
        )
        logging.getLogger("uvicorn.error").addFilter(_is_news)
        super().__init__(config)

    async def serve(self, sockets: list[socket.socket] | None = None) -> None:
        _allow_many_sockets()
        async with self._proxy:
            await super().serve(sockets)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        asyncio.get_running_loop().call_later(self._grace, self._proxy.cut_off)
        await super().shutdown(sockets)
        if left := self._proxy.open_calls:
            _log.error("stopped before the store had answered; calls that may have no outcome: %d", left)


def _allow_many_sockets() -> None:
    """Each open call takes two, and a process often starts with a limit of 1,024 that it is free to raise."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (hard if hard > 0 else max(soft, 10_240), hard))


def _is_news(record: logging.LogRecord) -> bool:
    """Leaving a response unfinished is how the proxy passes on a broken stream, and `shutdown` reports what is left."""
    return not any(words in str(record.msg) for words in ("without completing response", "graceful shutdown exceeded"))


def supervise(work: Callable[[socket.socket], None], listener: socket.socket, count: int, grace: int) -> int:
    """Keep `count` processes running `work` until SIGTERM or Ctrl-C, and then stop them. Returns that signal."""
    context, signals = multiprocessing.get_context("spawn"), list[int]()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda received, _frame: signals.append(received))
    workers: list[BaseProcess] = []
    try:
        while not signals:
            while len(workers) < count:
                worker = context.Process(target=_work, args=(work, listener))
                worker.start()
                workers.append(worker)
            wait([each.sentinel for each in workers], timeout=0.2)
            for dead in [each for each in workers if not each.is_alive() and not signals]:
                _log.error("a worker ended with code %s; starting another", dead.exitcode)
                workers.remove(dead)
                time.sleep(0.5)  # one that cannot start must not be tried in a tight loop
    finally:
        listener.close()  # or connections would queue on it, with nobody to accept them
        _stop(workers, time.monotonic() + grace + _WRITE_SECONDS + _EXIT_SECONDS)
    return signals[0]


def _stop(workers: list[BaseProcess], deadline: float) -> None:
    for worker in workers:
        worker.terminate()
    for worker in workers:
        worker.join(max(0, deadline - time.monotonic()))
        worker.kill()


def _work(work: Callable[[socket.socket], None], listener: socket.socket) -> None:
    def stop_with_parent() -> None:
        parent = multiprocessing.parent_process()
        assert parent
        parent.join()
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=stop_with_parent, daemon=True).start()
    work(listener)
