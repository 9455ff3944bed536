"""A block of rows while it is being read, and which of them are still kept."""

from dataclasses import dataclass, field

import numpy as np

from bidscore.arrays import Flags, Ints
from bidscore_training.logs.account import SHOWN_LINES, FileAccount
from bidscore_training.logs.coded import Coded


@dataclass
class Block:
    """
    Attributes:
        faults: Why a row could not be split into cells.
        blank: The rows that have nothing in the columns that are read.
        texts: Each column's trimmed text, which is null where it is empty or stands for nothing.
        values: What each column's text means, which is also null where it is not understood.
    """

    account: FileAccount
    lines: Ints
    faults: Coded
    blank: Flags
    texts: dict[str, Coded] = field(default_factory=dict)
    values: dict[str, Coded] = field(default_factory=dict)
    kept: Flags = field(init=False)

    def __post_init__(self) -> None:
        self.kept = ~self.blank

    def __len__(self) -> int:
        return len(self.lines)

    def drop(self, reason: str, rows: Flags, *, bad: bool) -> None:
        """Leave rows out. Each is counted under the first reason that applies to it."""
        dropped = np.flatnonzero(rows & self.kept)
        if len(dropped):
            self.kept[dropped] = False
            self.account.drop(reason, len(dropped), self.lines[dropped[:SHOWN_LINES]].tolist(), bad=bad)

    def count(self, rows: Flags) -> int:
        """How many of these rows are kept."""
        return int(np.count_nonzero(rows & self.kept))

    def first(self, rows: Flags, column: str) -> str:
        """Where the first of these rows that is kept lies, and its text in a column, for a message."""
        row = np.flatnonzero(rows & self.kept)[0]
        text = self.texts[column]
        place = f"{self.account.file}, {self.account.unit} {self.lines[row]}"
        return f"{place}: {self.account.columns[column]} is {text.entries[text.codes[row]].as_py()}"
