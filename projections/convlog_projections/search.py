"""The table that makes `log.search()` fast."""

from collections.abc import Iterator
from typing import Any

import convlog


class Search(convlog.Table):
    name, version = "search", 2
    kinds = {"message-appended"}
    columns = {"words": convlog.Words}
    concealed = True

    def rows(self, event: convlog.events.MessageAppended) -> Iterator[dict[str, Any]]:
        if text := convlog.message_text(event.message):
            yield {"words": text}
