"""Scores files of domains or bid requests, and writes CSV."""

import tempfile
import time
from collections.abc import Sequence
from itertools import islice
from operator import attrgetter
from pathlib import Path
from typing import TextIO

from bidscore.console import note
from bidscore.errors import BidscoreError
from bidscore.inputs.inventory import read_items
from bidscore.inputs.options import Reading
from bidscore.inputs.paths import find_files
from bidscore.scoring.model import Model
from bidscore.scoring.query import Query
from bidscore.spreadsheets import write_rows

_KEYS_AT_ONCE = 256


def score_files(model: Model, paths: Sequence[Path], reading: Reading, query: Query, output: TextIO) -> None:
    """A bad request is reported and the rest are scored; the command then fails."""
    if unknown := [name for name in query.campaigns or () if name not in model.columns]:
        note(f"Not in the model: {', '.join(unknown)}")
    faults, now, started = list[str](), time.time() if query.at is None else query.at, False
    columns = ["campaign", "probability", "lift", "percentile", *(["cpm"] if model.pricings else [])]
    numbers_of = attrgetter(*columns)
    with tempfile.TemporaryDirectory(prefix="bidscore-") as scratch:
        items = (
            item for file in find_files(paths, Path(scratch)) for item in read_items(file, reading, now, faults, query)
        )
        while some := list(islice(items, _KEYS_AT_ONCE)):
            if not started:
                write_rows(output, [("id", "key", "basis", *columns)])
                started = True
            contexts = [item.context for item in some] if query.context else []
            for item, ranking in zip(
                some, model.scorer.rank([item.key for item in some], query, contexts), strict=True
            ):
                start = (item.id, item.key or "", ranking.basis)
                write_rows(output, ((*start, *numbers_of(score)) for score in ranking.scores))
    for cause in faults:
        note(cause)
    if faults or not started:
        raise BidscoreError(f"{len(faults)} requests could not be scored" if faults else "there is nothing to score")
