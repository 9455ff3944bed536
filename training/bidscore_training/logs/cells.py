"""From a source's cells to the text of each column. Only what a layout computes goes through SQL."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bidscore.arrays import Flags, Ints
from bidscore_training.logs.coded import Coded
from bidscore_training.logs.database import Database, compute
from bidscore_training.logs.formats.source import Source
from bidscore_training.logs.headings import Headings, Layout
from bidscore_training.logs.prefetch import prefetched


@dataclass(frozen=True)
class Cells:
    """A block as it was read. `texts` holds trimmed text by its SQL, which for the file's nth column is tn."""

    texts: dict[str, Coded]
    lines: Ints
    faults: Coded


class CellReader:
    """Gives the text of every cell that one file's layout names."""

    def __init__(self, headings: Headings, layout: Layout, db: Database) -> None:
        self._db = db
        self._places = sorted(headings.places | headings.incidental_places)
        self._time = (time := layout.cells.get("timestamp")) and time.sql
        self._headings = {f"t{place}": headings.source.headings[place] for place in headings.places}
        cells = [each for cell in (layout.cells | layout.extras).values() if cell for each in cell.with_fallbacks()]
        computed = [cell.sql for cell in cells if not re.fullmatch(r"t\d+", cell.sql)]
        reasons = " ".join(f"WHEN {rule} THEN '{reason}'" for reason, rule in layout.aside.items())
        self._aside = f"CASE {reasons} END" if reasons else None
        self._computed = list(dict.fromkeys(filter(None, [*computed, self._aside])))
        self._select = ", ".join(f"({text})::VARCHAR AS e{number}" for number, text in enumerate(self._computed))
        self._inputs = [f"t{place}" for place in self._places if re.search(rf"\bt{place}\b", self._select)]
        self._parameters = {
            name: value for name, value in headings.parameters.items() if re.search(rf"\${name}\b", self._select)
        }

    def blocks(self, source: Source) -> Iterator[Cells]:
        """The file's own cells. This uses no database, so it may run in another thread."""
        for block in prefetched(source.blocks(self._places)):
            texts = {
                f"t{place}": _trimmed(block[f"c{place}"], is_time=f"t{place}" == self._time) for place in self._places
            }
            faults = block["fault"]
            faultless = faults.null_count == len(block)
            coded_faults = Coded.constant(None, pa.string(), len(block)) if faultless else Coded.of(faults)
            yield Cells(texts, np.asarray(block["line"]), coded_faults)

    def all_texts(self, cells: Cells) -> dict[str, Coded]:
        """The file's own cells and those that are computed from them."""
        if not self._computed:
            return cells.texts
        inputs = pa.table({"line": cells.lines} | {name: cells.texts[name].plain() for name in self._inputs})
        computed = compute(self._db, inputs, self._select, parameters=self._parameters)
        return cells.texts | dict(zip(self._computed, map(Coded.of, computed.columns), strict=True))

    def aside(self, texts: dict[str, Coded]) -> Coded | None:
        """The reason for which the layout sets each row aside, if it has any."""
        return texts[self._aside] if self._aside else None

    def blank(self, cells: Cells) -> Flags:
        return ~np.logical_or.reduce([cells.faults.present, *(cells.texts[name].present for name in self._headings)])

    def repeated_headings(self, cells: Cells) -> Flags:
        repeated = np.ones(len(cells.lines), bool)
        for name, heading in self._headings.items():
            if repeated.any():
                repeated &= cells.texts[name].where(pc.equal(cells.texts[name].entries, heading))
        return repeated


def _trimmed(column: Any, *, is_time: bool) -> Coded:
    """Times to the second seldom repeat, and Arrow parses them faster than it finds those that do."""
    is_varied = is_time and column.type == pa.string() and len(column[:1000].unique()) > 900
    coded = Coded(column.combine_chunks(), np.arange(len(column))) if is_varied else Coded.of(column)
    entries = pc.utf8_trim_whitespace(coded.entries)
    return coded.with_entries(entries).without(pc.equal(entries, ""))
