"""A column held as its different values, so that each is trimmed and parsed once however many rows have it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bidscore.arrays import Flags, Ints


@dataclass(frozen=True)
class Coded:
    """Row n holds `entries[codes[n]]`. The entries are an Arrow array, which may have nulls and repeats."""

    entries: Any
    codes: Ints

    @classmethod
    def of(cls, column: Any) -> "Coded":
        if not pa.types.is_dictionary(column.type):
            column = column.dictionary_encode(null_encoding="encode")
        if isinstance(column, pa.ChunkedArray):
            column = column.combine_chunks()
        return cls(column.dictionary, np.asarray(column.indices))

    @classmethod
    def constant(cls, value: Any, arrow_type: Any, rows: int) -> "Coded":
        return cls(pa.array([value], arrow_type), np.zeros(rows, np.int32))

    @cached_property
    def present(self) -> Flags:
        """Which rows have a value."""
        return self.where(self.entries.is_valid())

    def where(self, condition: Any) -> Flags:
        """The rows whose entry meets a condition, which has a boolean or a null for each entry."""
        met = np.asarray(condition.fill_null(False))
        if met.all() or not met.any():
            return np.full(len(self.codes), met.any())
        return met.take(self.codes)

    def matching(self, pattern: str) -> Flags:
        """The rows whose text has a match of a regular expression."""
        return self.where(pc.match_substring_regex(self.entries, pattern))

    def with_entries(self, entries: Any) -> "Coded":
        return Coded(entries, self.codes)

    def without(self, condition: Any) -> "Coded":
        """The same column, with nulls for the entries that meet a condition."""
        if not pc.any(condition).as_py():
            return self
        return self.with_entries(pc.if_else(condition, None, self.entries))

    def needed_by(self, rows: Flags) -> "Coded":
        """The same column, with nulls for the entries that none of these rows has."""
        unused = np.ones(len(self.entries), bool)
        unused[self.codes[rows]] = False
        return self.without(pa.array(unused))

    def replaced(self, rows: Flags, other: "Coded") -> "Coded":
        """The same column, with the other's values in these rows."""
        codes = np.where(rows, other.codes + len(self.entries), self.codes)
        return Coded(pa.concat_arrays([self.entries, other.entries]), codes)

    def plain(self) -> Any:
        return self.entries.take(self.codes)

    def dictionary(self) -> Any:
        """An Arrow dictionary array without repeats, which Parquet writes without looking at each row's text."""
        return self.entries.dictionary_encode().take(self.codes)
