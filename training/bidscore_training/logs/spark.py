"""The same jobs on Apache Spark. Executors read with the one reading layer, and SQLGlot translates the SQL."""

import os
import pickle
import shutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import pyarrow as pa
import sqlglot
from py4j.protocol import Py4JError
from pyspark import StorageLevel
from pyspark.errors import PySparkException
from pyspark.sql import SparkSession
from pyspark.sql.pandas.types import from_arrow_schema

from bidscore.errors import BidscoreError
from bidscore_training.logs.parts import count_lines, split
from bidscore_training.logs.reader import Reader
from bidscore_training.logs.schema import stored_name, stored_schema


class Spark:
    def __init__(self, master: str) -> None:
        if not (os.environ.get("JAVA_HOME") or shutil.which("java")):
            raise BidscoreError("--engine spark needs Java 17 or later")
        if master.startswith("local"):
            os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
        builder = SparkSession.builder.master(master).appName("bidscore").config("spark.log.level", "ERROR")
        builder = builder.config("spark.ui.showConsoleProgress", "false")
        if master.startswith("local"):
            builder = builder.config(map={"spark.driver.host": "127.0.0.1", "spark.ui.enabled": "false"})
        with _plain_errors():
            self.session = builder.getOrCreate()

    def load(self, kind: str, readers: Sequence[Reader]) -> Sequence[Reader]:
        schema = stored_schema(kind).append(pa.field("outcome", pa.binary()))
        with _plain_errors():
            parts = self._readers_of_parts(readers)
            files = self.session.range(len(parts), numPartitions=len(parts))
            rows = files.mapInArrow(partial(_read, parts, schema), from_arrow_schema(schema))
            rows.persist(StorageLevel.DISK_ONLY)
            outcomes = rows.where("outcome IS NOT NULL").select("file", "outcome").collect()
            rows.where("outcome IS NULL").drop("outcome").createOrReplaceTempView(stored_name(kind))
        whole: dict[int, Reader] = {}
        for _, outcome in sorted(outcomes):
            done = pickle.loads(outcome)
            if isinstance(done, Exception):
                raise done
            if whole.setdefault(done.number, done) is not done:
                whole[done.number].account.add(done.account)
        return list(whole.values())

    def _readers_of_parts(self, readers: Sequence[Reader]) -> list[Reader]:
        """Executors first count each part's lines, so that every row gets its line in the whole file."""
        parts = [(reader, file) for reader in readers for file in split(reader.file, reader.kind, reader.reading)]
        if len(parts) == len(readers):
            return list(readers)
        counts = self.session.sparkContext.parallelize([file for _, file in parts], len(parts)).map(count_lines)
        lines_before = [0] * len(readers)
        numbered = []
        for (reader, file), count in zip(parts, counts.collect(), strict=True):
            part = file.part and file.part._replace(lines_before=lines_before[reader.number])
            numbered.append(Reader(replace(file, part=part), reader.number, reader.kind, reader.reading))
            lines_before[reader.number] += count
        return numbered

    def put(self, name: str, table: Any) -> None:
        self.session.createDataFrame(table).createOrReplaceTempView(name)

    def keep(self, name: str, sql: str) -> None:
        self._query(sql).persist(StorageLevel.DISK_ONLY).createOrReplaceTempView(name)

    def view(self, name: str, sql: str) -> None:
        self._query(sql).createOrReplaceTempView(name)

    def fetch(self, sql: str) -> Any:
        with _plain_errors():
            return self._query(sql).toArrow()

    def batches(self, sql: str) -> Iterator[Any]:
        """One partition at a time comes to the driver, as Arrow bytes and not row by row."""
        with _plain_errors():
            for (content,) in self._query(sql).mapInArrow(_pack, "content binary").toLocalIterator():
                yield from pa.ipc.open_stream(content)

    def close(self) -> None:
        self.session.stop()

    def _query(self, sql: str) -> Any:
        return self.session.sql(sqlglot.transpile(sql, read="duckdb", write="spark", identify=True)[0])


def _read(readers: Sequence[Reader], schema: Any, numbers: Iterator[Any]) -> Iterator[Any]:
    """Each file's rows, then one row that carries its reader, or its refusal, back to the driver."""
    for number in (number for batch in numbers for number in batch.column(0).to_pylist()):
        outcome: Reader | Exception = readers[number]
        try:
            for table in readers[number].stored_tables():
                rows = table.append_column("outcome", pa.nulls(len(table), pa.binary()))
                yield from rows.cast(schema).combine_chunks().to_batches()
        except (BidscoreError, OSError) as fault:
            outcome = fault
        yield pa.RecordBatch.from_pylist([{"file": number, "outcome": pickle.dumps(outcome)}], schema)


def _pack(batches: Iterator[Any]) -> Iterator[Any]:
    for batch in batches:
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, batch.schema) as writer:
            writer.write_batch(batch)
        yield pa.record_batch({"content": [sink.getvalue().to_pybytes()]})


@contextmanager
def _plain_errors() -> Iterator[None]:
    try:
        yield
    except (Py4JError, PySparkException) as fault:
        lines = [line.strip() for line in str(fault).splitlines() if line.strip() and not line.startswith("\tat ")]
        raise BidscoreError(f"Spark failed: {' '.join(dict.fromkeys([*lines[:2], lines[-1]]))}") from None
