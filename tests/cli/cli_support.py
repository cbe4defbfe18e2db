"""Helpers for the tests that run the command as a process of its own."""

import os
import pty
import subprocess
import sys

import pytest

COMMAND = [sys.executable, "-m", "convlog"]

on_both_stores = pytest.mark.parametrize("url", ["sqlite", "postgres"], indirect=True)


def on_terminal(*arguments):
    """What a terminal of 80 columns is sent."""
    ours, theirs = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "80", "NO_COLOR": "1"}
    with subprocess.Popen([*COMMAND, *arguments], stdout=theirs, stderr=theirs, env=environment), open(ours, "rb") as f:
        os.close(theirs)
        sent = b""
        try:
            while chunk := f.read1():
                sent += chunk
        except OSError:  # how Linux says that the other end is closed
            pass
    return sent.decode()


def said(*texts):
    return [{"role": ("user", "assistant")[index % 2], "content": text} for index, text in enumerate(texts)]
