"""The rows of a platform's report that are not data: its totals, and the notes below the table."""

import numpy as np

from bidscore.arrays import Flags
from bidscore_training.logs.block import Block

_TOTAL = r"(?i)^((grand|sub|report|overall)[ -]?)?totals?( ?:.*)?$|^gesamt(summe)?:?$|^summe:?$"
# A pivot table calls a campaign's total "Spring Total".
_NAMED_TOTAL = r"(?i) (sub)?totals?:?$|^(sub)?totals? (for|of|-) "
_OUTCOMES = ("impressions", "clicks", "conversions", "converted")
_NUMBERS = (*_OUTCOMES, "weight", "price")
_LABELS = ("first_cell", "campaign", "timestamp")


class ReportRows:
    """Sets aside one file's totals and notes, block by block."""

    def __init__(self) -> None:
        self._after_table = False

    def set_aside(self, block: Block) -> None:
        totals = _totals(block)
        block.drop("it is a total", totals, bad=False)
        block.drop("it is a note below the table", self._notes(block, block.blank | totals), bad=False)

    def _notes(self, block: Block, ends: Flags) -> Flags:
        """The rows without counts that follow one of the `ends`, with no data in between."""
        values = block.values
        counted = _any(block, [values[name].present for name in _OUTCOMES if name in values])
        labelled = block.texts["first_cell"].matching(":$")
        placed = values["domain"].present | values["timestamp"].present
        like_notes = ~counted & block.texts["first_cell"].present & (labelled | ~placed)
        if not len(block):
            return like_notes
        # Each row takes the state of the nearest row above it that is not like a note. The last block's is first.
        states = np.concatenate([[self._after_table], ends])
        nearest = np.maximum.accumulate(np.where(like_notes & ~ends, 0, np.arange(1, len(states))))
        self._after_table = bool(states[nearest[-1]])
        return like_notes & states[nearest]


def _totals(block: Block) -> Flags:
    """Rows that name no inventory and no field, and that either say that they are a total or have only counts."""
    texts = block.texts
    counted = _any(block, [texts[name].present for name in _OUTCOMES if name in texts])
    candidates = counted & ~block.values["domain"].present & ~block.faults.present
    if "impressions" not in block.account.columns:
        candidates &= ~block.values["timestamp"].present
    if not candidates.any():
        return candidates
    says_total = np.zeros(len(block), bool)
    for name in texts.keys() - {*_NUMBERS, *_LABELS}:
        labelled = texts[name].needed_by(candidates).matching(_TOTAL)
        says_total |= labelled
        candidates &= labelled | ~texts[name].present
    # A campaign or an advertiser may be called Total. Then it also has rows that cannot be totals.
    for name in _LABELS:
        labelled = texts[name].needed_by(candidates).matching(f"{_TOTAL}|{_NAMED_TOTAL}")
        says_total |= labelled & ~texts[name].needed_by(~candidates).present
    unnamed = ~texts["campaign"].present | texts["campaign"].matching("^-+$")
    return candidates & (says_total | unnamed)


def _any(block: Block, conditions: list[Flags]) -> Flags:
    return np.logical_or.reduce([np.zeros(len(block), bool), *conditions])
