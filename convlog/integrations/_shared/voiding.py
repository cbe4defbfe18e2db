"""Keeps a tool from running with a mask in place of a value.

Redacting a waiting call's arguments voids its approval. A model that reads a mask may also copy it into a new call.
"""

import base64
import re
from contextlib import suppress

from convlog.domain.values import MASK
from convlog.integrations._shared.tools import as_text

VOID = (
    "The tool did not run. Its arguments were redacted while the call waited, which voids any approval. "
    "Ask for the missing values before calling it again."
)

NO_VALUE = (
    f"The tool did not run, because its arguments hold {MASK}, which stands for a value that was not kept. "
    "Ask for that value again, or leave it out."
)

_BASE64 = re.compile(r"[A-Za-z0-9+/_-]{14,}")


def lacks_value(arguments: object) -> bool:
    """Whether a mask is all of some argument. One within a text, such as a model's note, may be meant."""
    return f'"{MASK}"' in as_text(arguments)


def is_masked(arguments: object) -> bool:
    """Whether a call's arguments hold a mask, in a key, a value or a text in base64."""
    text = as_text(arguments)
    for encoded in _BASE64.findall(text.replace("\\n", "")):
        with suppress(ValueError):
            if MASK.encode() in base64.urlsafe_b64decode(encoded + "=="):
                return True
    return MASK in text
