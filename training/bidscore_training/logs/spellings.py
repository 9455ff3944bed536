"""One campaign's name in two letter cases or Unicode forms is one campaign."""

import unicodedata
from collections.abc import Iterable, Mapping

from bidscore.console import note


class CampaignSpellings:
    """A campaign keeps the spelling that the store has, or else takes its commonest."""

    def __init__(self, stored: Iterable[str] = ()) -> None:
        self._stored = set(stored)
        self._by_folded = {_folded(name): name for name in sorted(self._stored)}

    def of(self, name: str) -> str:
        if name in self._stored:
            return name
        return self._by_folded.setdefault(_folded(name), unicodedata.normalize("NFC", name))

    def settle(self, rows: Mapping[str, int]) -> dict[str, str]:
        """The spelling for each of these names, given how many rows have it."""
        spellings = {name: self.of(name) for name in sorted(rows, key=lambda name: (-rows[name], name))}
        for name, spelling in spellings.items():
            if name != spelling:
                note(f"The campaign {name!a} is read as {spelling!a}: they differ only in case, form or spacing.")
        return spellings


def _folded(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())
