"""What users and the assistant said, as a vector for each passage, for `log.search(using="meaning")`."""

import os
import re
from collections.abc import Iterator
from typing import Any

import convlog

# Up to 1,000 characters, which is about what a small model reads, and ending with a sentence or a word if it can.
_PASSAGE = re.compile(r"\S(?:.{0,999}\Z|.{500,998}(?:[.!?]\s|[。！？\n])|.{500,998}\s|.{999})", re.DOTALL)


class Meaning(convlog.Table):
    """Raise `version` with each change of model. With no arguments, both come from CONVLOG_EMBEDDING_ variables."""

    name = "meaning"
    kinds = {"message-appended"}
    concealed = True

    def __init__(self, embedding: convlog.Embedding | None = None, version: int | None = None) -> None:
        if not isinstance(embedding, convlog.Embedding | None):
            raise convlog.InvalidInputError("Meaning takes a convlog.Embedding(client or function, model, dimensions)")
        self.version = int(os.environ.get("CONVLOG_EMBEDDING_VERSION") or 1) if version is None else version
        self.columns = {"passage": embedding or convlog.Embedding.from_environment()}

    def rows(self, event: convlog.events.MessageAppended) -> Iterator[dict[str, Any]]:
        reading = event.reading
        if reading.role in ("user", "assistant"):
            yield from ({"passage": passage} for passage in _PASSAGE.findall(reading.text))
