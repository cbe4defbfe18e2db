"""A place in a list, as text that is safe in a URL. It holds only times and opaque ids."""

import base64
import struct

from convlog.errors import InvalidInputError


def of(*numbers: int) -> str:
    return base64.urlsafe_b64encode(struct.pack(f">{len(numbers)}q", *numbers)).decode().rstrip("=")


def read(cursor: str | None, count: int) -> tuple[int, ...] | None:
    if cursor is None:
        return None
    try:
        return struct.unpack(f">{count}q", base64.urlsafe_b64decode(cursor + "=="))
    except (TypeError, ValueError, struct.error):
        raise InvalidInputError("that is not a cursor of this list; pass one as it was given") from None
