"""Where the SQL over typed tables runs. The jobs are written once, in DuckDB's dialect."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, Protocol

import pyarrow as pa
from pyarrow import parquet

from bidscore_training.logs.database import connect
from bidscore_training.logs.prefetch import prefetched
from bidscore_training.logs.reader import Reader
from bidscore_training.logs.schema import stored_name, stored_schema, with_dictionaries

_MEMORY_LIMIT = "1GB"
_ROWS_AT_ONCE = 1 << 18
_HASHES = ("visitor", "mark", "v1_mark")


class Engine(Protocol):
    def load(self, kind: str, readers: Sequence[Reader]) -> Sequence[Reader]:
        """Make the table `stored_name(kind)` from the files, and return the readers with their accounts filled in."""

    def put(self, name: str, table: Any) -> None:
        """Name a small Arrow table."""

    def keep(self, name: str, sql: str) -> None:
        """Name a query's result."""

    def view(self, name: str, sql: str) -> None:
        """Name a query, which runs each time that it is used."""

    def fetch(self, sql: str) -> Any:
        """A result that fits in memory, as an Arrow table."""

    def batches(self, sql: str) -> Iterator[Any]:
        """A result of any size, in order."""

    def close(self) -> None: ...


class Embedded:
    """DuckDB over Parquet files in a scratch folder, to which it also spills."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.db = connect(memory_limit=_MEMORY_LIMIT, temp_directory=str(folder / "spill"))

    def load(self, kind: str, readers: Sequence[Reader]) -> Sequence[Reader]:
        path = self._folder / f"{kind}.parquet"
        schema = with_dictionaries(stored_schema(kind))
        texts = [column.name for column in schema if pa.types.is_dictionary(column.type)]
        options: dict[str, Any] = {
            "use_dictionary": ["file", *texts],
            "write_statistics": ["file"],
            "store_schema": False,
        }
        # Hashes do not compress, and lines and times take little room as differences.
        options["compression"] = {name: "none" if name in _HASHES else "lz4" for name in schema.names}
        options["column_encoding"] = {
            name: "DELTA_BINARY_PACKED" for name in ("line", "timestamp") if name in schema.names
        }
        with parquet.ParquetWriter(path, schema, **options) as writer:
            for reader in readers:
                with closing(prefetched(reader.stored_tables())) as tables:
                    for table in tables:
                        writer.write_table(table)
        self.db.execute("SET parquet_metadata_cache = false; SET enable_external_file_cache = false")
        self.db.read_parquet(str(path)).create_view(stored_name(kind))
        return readers

    def put(self, name: str, table: Any) -> None:
        self.db.register(name, table)

    def keep(self, name: str, sql: str) -> None:
        self.db.execute(f"CREATE OR REPLACE TABLE {name} AS {sql}")

    def view(self, name: str, sql: str) -> None:
        self.db.execute(f"CREATE OR REPLACE VIEW {name} AS {sql}")

    def fetch(self, sql: str) -> Any:
        return self.db.sql(sql).to_arrow_table()

    def batches(self, sql: str) -> Iterator[Any]:
        return iter(self.db.sql(sql).to_arrow_reader(_ROWS_AT_ONCE))

    def close(self) -> None:
        self.db.close()
