"""A table's rows as Parquet."""

import io
from typing import IO, Any


def write(file: IO[bytes], batches: Any) -> None:
    """Write the batches of `log.batches()`, each as a row group, so that only one is in memory."""
    from pyarrow import parquet

    with parquet.ParquetWriter(outlet := _Outlet(file), batches.schema, compression="zstd") as writer:
        try:
            for batch in batches:
                writer.write_batch(batch)
        except BaseException:
            outlet.file = io.BytesIO()  # closing adds the footer, which would make part of a table look like all of it
            raise


class _Outlet(io.RawIOBase):
    def __init__(self, file: IO[bytes]) -> None:
        self.file = file

    def write(self, data: Any, /) -> int:
        return self.file.write(data)

    def writable(self) -> bool:
        return True
