"""Turns each expected failure into one message and an exit code."""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum

import click

from convlog import errors
from convlog.cli.output import err


class Code(IntEnum):
    OK = 0
    PROBLEMS = 1
    BAD_INPUT = 2
    NOT_FOUND = 3
    CONFLICT = 4
    WRONG_KEY = 5
    UNAVAILABLE = 6
    TAMPERED = 7
    PROJECTION = 8
    INTERRUPTED = 130
    BROKEN_PIPE = 141


# The first match wins.
_CODES: list[tuple[tuple[type[Exception], ...], Code]] = [
    ((errors.InvalidInputError, FileNotFoundError, IsADirectoryError, NotADirectoryError), Code.BAD_INPUT),
    ((errors.NotFoundError, errors.ErasedError), Code.NOT_FOUND),
    ((errors.ConflictError, errors.HeldError), Code.CONFLICT),
    ((errors.WrongKeyError,), Code.WRONG_KEY),
    ((errors.TamperedError,), Code.TAMPERED),
    ((errors.ProjectionError,), Code.PROJECTION),
    ((errors.Error, OSError), Code.UNAVAILABLE),
]

# An error quotes a URL that was typed in the wrong place. One slash is enough, since a path loses the other.
_PASSWORD = re.compile(r"(:/+[^\s:/]{0,256}:)\S{0,1024}(?=@)|(password=)[^\s&]+", re.IGNORECASE)


def complain(message: object) -> None:
    err.line(("error: ", "bold red"), _PASSWORD.sub(r"\1\2***", str(message)))


@contextmanager
def reported() -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        sys.exit(Code.BROKEN_PIPE)
    except (KeyboardInterrupt, click.Abort):
        err.line("Interrupted.")
        sys.exit(Code.INTERRUPTED)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        sys.exit(Code.BAD_INPUT)
    except click.ClickException as error:
        complain(error.format_message())
        if isinstance(error, click.UsageError) and error.ctx:
            err.line((f"Try `{error.ctx.command_path} --help`.", "dim"))
        sys.exit(Code.BAD_INPUT)
    except (errors.Error, OSError) as error:
        complain(error)
        sys.exit(next(code for kinds, code in _CODES if isinstance(error, kinds)))
    finally:
        for stream in (sys.stdout, sys.stderr):
            try:
                stream.flush()
            except OSError:  # Python would try again at exit, print a traceback and change the exit code
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
