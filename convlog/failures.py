"""Describes an error for a log. No erasure reaches a log, and an error's message may name a session or a user."""

import re
import traceback

from convlog.errors import ProjectionError, TamperedError, UnavailableError, WrongKeyError

_QUOTED = re.compile(r"""(?<!\w)b?['"].*""", re.DOTALL)


def summary(error: BaseException) -> str:
    """The error's type. The store's own troubles keep their message, up to the first name that it quotes."""
    kind, message = type(error).__name__, ""
    if isinstance(error, TamperedError):
        message = "`convlog verify` says where"
    elif isinstance(error, ProjectionError):
        message = "`convlog projections` says where a stored table stopped"
    elif isinstance(error, UnavailableError | WrongKeyError):
        message = str(error)
        if not message.startswith("cannot connect"):  # which quotes only the database's address and role
            message = _QUOTED.sub("...", message)
    return f"{kind}: {message}" if message else kind


def trace(error: BaseException) -> str:
    """The summaries of an error and of its causes, each with the places in the code that it passed through."""
    lines, seen, each = list[str](), set[int](), error
    while id(each) not in seen:
        seen.add(id(each))
        lines.append(f"{'caused by ' if lines else ''}{summary(each)}")
        for frame, line in traceback.walk_tb(each.__traceback__):
            lines.append(f"  {frame.f_code.co_filename}:{line} in {frame.f_code.co_name}")
        each = each.__cause__ or (None if each.__suppress_context__ else each.__context__) or each
    return "\n".join(lines)
