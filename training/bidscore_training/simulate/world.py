"""Writes a simulated world as CSV files."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from pyarrow import csv

from bidscore.errors import BidscoreError
from bidscore_training.simulate.impressions import DAYS, Impressions
from bidscore_training.simulate.site import browse_site
from bidscore_training.simulate.web import Web

_VISITORS_AT_ONCE = 20_000
_MARKER = "SIMULATED.txt"


@dataclass(frozen=True)
class Scale:
    domains: int
    campaigns: int
    visitors: int
    sessions: int
    impressions: int = 150_000
    display_campaigns: int = 4


SCALES = {"small": Scale(1300, 12, 6000, 4000), "paper": Scale(250_000, 40, 420_000, 200_000, 2_000_000, 40)}


def simulate(folder: Path, scale: Scale, seed: int) -> list[Path]:
    """Write the visits, conversions, events and impressions, and return their paths in that order."""
    paths = [folder / f"{name}.csv" for name in ("visits", "conversions", "events", "impressions")]
    marker = (folder / _MARKER).read_text() if (folder / _MARKER).exists() else ""
    # A marker that does not mention impressions is from a release that wrote none.
    if any(path.exists() for path in paths[3 if marker else 0 :]) and "impressions" not in marker:
        raise BidscoreError(f"{folder} holds logs that are not simulated, and they would be overwritten")
    folder.mkdir(parents=True, exist_ok=True)
    (folder / _MARKER).write_text(
        f"The visits, conversions, events and impressions here were made up by `bidscore simulate`, with seed {seed}.\n"
    )
    random = np.random.default_rng(seed)
    web = Web.make(scale.domains, scale.campaigns, random)
    for first in range(0, scale.visitors, _VISITORS_AT_ONCE):
        tables = web.browse(first, min(_VISITORS_AT_ONCE, scale.visitors - first), random)
        for path, table in zip(paths, tables, strict=False):
            _write(path, table, append=first > 0)
    _write(paths[2], browse_site(scale.sessions, random))
    market = Impressions.make(web, scale.display_campaigns, random)
    for day in range(DAYS):
        rows = scale.impressions * (day + 1) // DAYS - scale.impressions * day // DAYS
        _write(paths[3], market.draw(rows, random, first_day=day, days=1), append=day > 0)
    return paths


def _write(path: Path, table: Any, *, append: bool = False) -> None:
    with path.open("ab" if append else "wb") as file:
        if not append:
            file.write(",".join(table.column_names).encode() + b"\n")
        csv.write_csv(table, file, csv.WriteOptions(include_header=False, quoting_style="none"))
