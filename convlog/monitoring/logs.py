"""Writes a process's log to standard error, as text or as a JSON object on each line."""

import json
import logging
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any

from convlog import failures

_log = logging.getLogger("convlog")


class Formatter(logging.Formatter):
    """Only convlog's own messages are known to name nobody, so another library's is reduced to where it was logged."""

    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        source = record.name.partition(".")[0]
        if source == "convlog":
            text = record.getMessage()
        elif source == "uvicorn" and isinstance(record.msg, str) and "Traceback" not in record.msg:
            text = record.msg.strip()  # its wording is fixed, and what varies is in the arguments
        else:
            text = f"{record.name} logged a message at {record.pathname}:{record.lineno}"
        if record.exc_info and record.exc_info[1]:
            text += f": {failures.trace(record.exc_info[1])}"
        if not self._as_json:
            return text
        message, _, trace = text.partition("\n")
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        line = {"time": time, "level": record.levelname.lower(), "logger": record.name, "message": message}
        return json.dumps(line | ({"trace": trace} if trace else {}))


@contextmanager
def taken_over(as_json: bool) -> Iterator[None]:
    """Within this block, log records, warnings and the uncaught errors of threads go through `Formatter`."""
    root, handler = logging.getLogger(), logging.StreamHandler()
    handler.setFormatter(Formatter(as_json))
    before = sys.unraisablehook, threading.excepthook, warnings.showwarning, _log.level
    root.addHandler(handler)
    sys.unraisablehook, threading.excepthook, warnings.showwarning = _uncaught, _uncaught, _warned
    _log.setLevel(logging.INFO)
    try:
        yield
    finally:
        root.removeHandler(handler)
        sys.unraisablehook, threading.excepthook, warnings.showwarning, level = before
        _log.setLevel(level)


def _uncaught(caught: Any) -> None:
    if not isinstance(caught.exc_value, SystemExit):
        _log.error("an error was not handled", exc_info=caught.exc_value)


def _warned(
    message: object, category: type[Warning], filename: str, lineno: int, file: object = None, line: object = None
) -> None:
    _log.warning("%s at %s:%d", category.__name__, filename, lineno)
