"""Brings conversations into a log from files, and writes them out again."""

from collections.abc import Callable

import convlog
from convlog.formats.exporting import Exported, export_file
from convlog.formats.importing import Imported, Importer
from convlog.formats.records import BadRecord
from convlog.formats.sources import Source, check_source

__all__ = ["BadRecord", "Exported", "Imported", "export_file", "import_files"]


def import_files(
    log: convlog.Log,
    *sources: Source,
    format: str | None = None,
    user: str | None = None,
    dry_run: bool = False,
    progress: Callable[[int], object] | None = None,
) -> Imported:
    """Store what the log lacks of these paths, or files opened in binary mode. Bad records are in the report.

    `user` is for the conversations that name none. `progress` is told each number of bytes read.
    """
    importer = Importer(lambda: log, format, user, dry_run)
    for source in sources:
        check_source(source)
    for source in sources:
        importer.add(source, progress)
    return importer.report
