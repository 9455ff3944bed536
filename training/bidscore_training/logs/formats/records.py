"""JSON records: one a line, or a list of them."""

import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from bidscore.arrays import Ints
from bidscore.inputs.text import starts_like_json
from bidscore_training.logs.database import compute, connect
from bidscore_training.logs.formats.source import Source, Text, block, numbered_lines

Records = Callable[[], Iterator[tuple[Any, Ints]]]

_OBJECTS = "(SELECT CASE WHEN try(json_type(text)) = 'OBJECT' THEN text END AS record, * FROM block)"


def open_json(text: Text) -> Source | None:
    """The headings are the keys of every record, or of a stream's first records."""
    if not starts_like_json(text.start):
        return None
    first, second, *_ = (*text.start.lstrip().split("\n", 2), "")
    lines = not text.opened or (first.startswith("{") and (first.rstrip().endswith("}") or second.startswith("{")))
    records: Records = (lambda: numbered_lines(text.blocks())) if lines else (lambda: _listed(text))
    db, keys = connect(), dict[str, None]()
    for texts, _ in records() if text.opened else numbered_lines(iter([text.start])):
        db.register("block", pa.table({"text": texts}))
        found = db.sql(f"SELECT DISTINCT unnest(json_keys(record)) FROM {_OBJECTS} ORDER BY 1").fetchall()
        keys |= dict.fromkeys(key for (key,) in found)
    headings = list(keys)

    def blocks(places: Sequence[int]) -> Iterator[Any]:
        pointers = ["/" + headings[at].replace("~", "~0").replace("/", "~1") for at in places]
        cells = "".join(f", cells[{number}] AS t{number}" for number in range(1, len(places) + 1))
        texts = f"CASE WHEN cells IS NULL THEN 'it is not a whole JSON object' END {cells}"
        source = f"(SELECT json_extract_string(record, ?::VARCHAR[]) AS cells, place FROM {_OBJECTS})"
        cursor = db.cursor()  # a search of the file may run beside the thread that reads it
        for lines, numbers in records():
            faults, *columns = compute(cursor, pa.table({"text": lines}), texts, source, [pointers]).columns
            yield block(dict(zip(places, columns, strict=True)), numbers, faults)

    return (
        Source("JSON lines", headings, blocks, heading_lines=0) if lines else Source("JSON", headings, blocks, "record")
    )


def _listed(text: Text) -> Iterator[tuple[Any, Ints]]:
    """DuckDB reads a copy, in UTF-8 and inflated."""
    assert text.opened
    with tempfile.NamedTemporaryFile("w", encoding="utf-8", prefix="bidscore-") as copy, connect() as db:
        with text.opened() as opened:
            copy.write(opened.read(1).removeprefix("\ufeff"))
            shutil.copyfileobj(opened, copy)
        copy.flush()
        done = 0
        for batch in db.sql("SELECT json::VARCHAR FROM read_json_objects(?)", params=[copy.name]).to_arrow_reader(8192):
            yield batch.column(0), np.arange(done + 1, done + len(batch) + 1)
            done += len(batch)
