"""JSON records: one a line, or a list of them."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from bidscore.arrays import Ints
from bidscore_training.logs.database import compute, connect
from bidscore_training.logs.formats.source import Source, Text, block, numbered_lines

Records = Callable[[], Iterator[tuple[Any, Ints]]]

_OBJECTS = "(SELECT CASE WHEN try(json_type(text)) = 'OBJECT' THEN text END AS record, * FROM block)"


def open_json(text: Text, start: str, *, endless: bool) -> Source:
    """The headings are the keys of every record, or of the first block's when the text is `endless`."""
    first, second, *_ = (*start.lstrip().split("\n", 2), "")
    lines = first.startswith("{") and (first.rstrip().endswith("}") or second.startswith("{"))
    records: Records = (lambda: numbered_lines(text)) if lines else (lambda: _listed(text))
    db, keys = connect(), dict[str, None]()
    for texts, _ in numbered_lines(lambda: iter([start])) if endless else records():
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

    return Source("JSON lines" if lines else "JSON", headings, blocks, "line" if lines else "record")


def _listed(text: Text) -> Iterator[tuple[Any, Ints]]:
    with tempfile.TemporaryDirectory(prefix="bidscore-") as folder:
        copy, done = Path(folder) / "records.json", 0
        with copy.open("w", encoding="utf-8") as file:
            file.writelines(text())
        with connect() as db:
            for batch in db.sql("SELECT json::VARCHAR FROM read_json_objects(?)", params=[str(copy)]).to_arrow_reader(
                8192
            ):
                yield batch.column(0), np.arange(done + 1, done + len(batch) + 1)
                done += len(batch)
