"""From each column's text to its values."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from bidscore_training.logs.block import Block
from bidscore_training.logs.cells import CellReader
from bidscore_training.logs.coded import Coded
from bidscore_training.logs.conventions import Conventions
from bidscore_training.logs.headings import Cell, Headings, Layout
from bidscore_training.logs.schema import SITE_NAME, TEXT, Column, ColumnType, Key

Texts = dict[str, Coded]  # by their cells' SQL


class ColumnParser:
    """Parses one file's columns. It searches the file when a value can be read in two ways."""

    def __init__(
        self, columns: Sequence[Column], layout: Layout, conventions: Conventions, cells: CellReader, headings: Headings
    ) -> None:
        self._conventions = conventions
        self._reader = cells
        self._headings = headings
        self._cells = layout.cells | layout.extras
        self._types = {column.name: column.type for column in columns}
        self._types |= {name: cell.type or TEXT for name, cell in layout.extras.items() if cell}
        # Two columns often read the same text in the same way, as a visit's do for its two marks.
        self._parsed: list[tuple[Coded, object, Coded]] = []

    def fill(self, block: Block, texts: Texts) -> None:
        """Give the block every column's text and values."""
        self._parsed.clear()
        for name, kind in self._types.items():
            cell = self._cells.get(name)
            if cell is None:
                block.texts[name] = Coded.constant(None, pa.string(), len(block))
                block.values[name] = Coded.constant(None, kind.arrow, len(block))
            else:
                block.texts[name], block.values[name] = self._column(name, cell, block, texts)

    def _column(self, name: str, cell: Cell, block: Block, texts: Texts) -> tuple[Coded, Coded]:
        """A column's text and values."""
        kind = cell.type or self._types[name]
        text = texts[cell.sql]
        if kind is SITE_NAME:
            text = text.needed_by(~block.values["domain"].present)
        text = _tidied(text, kind)
        values = self._values(name, text, kind, texts)
        for fallback in cell.with_fallbacks()[1:]:
            kind = fallback.type or self._types[name]
            lacking = ~values.present
            other = _tidied(texts[fallback.sql].needed_by(lacking), kind)
            values = values.replaced(lacking, self._values(name, other, kind, texts))
            text = text.replaced(lacking & other.present, other)
        return text, values

    def _values(self, name: str, text: Coded, kind: ColumnType, texts: Texts) -> Coded:
        way = kind.arrow, kind.sql, kind.key, kind.limits
        for other_text, other_way, values in self._parsed:
            if other_text is text and other_way == way:
                return values
        values = self._parse(name, text, kind, texts)
        self._parsed.append((text, way, values))
        return values

    def _parse(self, name: str, text: Coded, kind: ColumnType, texts: Texts) -> Coded:
        entries = text.entries
        if entries.null_count == len(entries):
            return text.with_entries(pa.nulls(len(entries), kind.arrow))
        if kind.sql != "{0}":
            entries = self._conventions.parse(text.entries, kind)
            while self._settle(name, kind, text.entries.filter(entries.is_null()), texts):
                entries = self._conventions.parse(text.entries, kind)
        values = text.with_entries(entries)
        if kind.limits:
            lowest, highest = kind.limits
            values = values.without(
                pc.invert(pc.and_(pc.greater_equal(entries, lowest), pc.less_equal(entries, highest)))
            )
        return values.with_entries(_keys(values.entries.cast(pa.string()), kind, kind.key)) if kind.key else values

    def _settle(self, name: str, kind: ColumnType, unread: Any, texts: Texts) -> bool:
        """Whether a convention was settled, so that the unread texts are worth another try."""
        if kind.holds == "text" or unread.null_count == len(unread):
            return False
        where = f"{self._headings.name}, column {name}"
        # One file has one decimal mark, so any column of numbers may show it.
        numbers = [other for other, its_type in self._types.items() if its_type.holds in ("number", "count")]
        searched = [name] if kind.holds == "time" else numbers

        def nearby(pattern: str) -> str | None:
            return _first_match(self._entries(searched, [texts]), pattern)

        def anywhere(pattern: str) -> str | None:
            blocks = map(self._reader.all_texts, self._reader.blocks(self._headings.source))
            return _first_match(self._entries(searched, blocks), pattern)

        among_unread = partial(_first_match, [unread])
        if kind.holds == "time":
            return self._conventions.settle_times(where, among_unread, anywhere)
        semicolons = self._headings.source.may_have_decimal_commas
        return self._conventions.settle_numbers(
            where, among_unread, nearby, anywhere, semicolons=semicolons, whole=kind.holds == "count"
        )

    def _entries(self, names: Sequence[str], blocks: Iterable[Texts]) -> Iterator[Any]:
        for texts in blocks:
            for name in names:
                if cell := self._cells.get(name):
                    yield _tidied(texts[cell.sql], self._types[name]).entries


def _keys(texts: Any, kind: ColumnType, key: Key) -> Any:
    """Each text's key. Python sees only the texts that need it."""
    needed = texts.is_valid()
    if kind.only_lowered:
        keys = pc.ascii_lower(texts)
        needed = pc.invert(kind.only_lowered(texts)).fill_null(False)
    else:
        keys = pa.nulls(len(texts), kind.arrow)
    parsed = pa.array(list(map(key, texts.filter(needed).to_numpy(zero_copy_only=False))), kind.arrow)
    return pc.replace_with_mask(keys, needed, parsed)


def _tidied(text: Coded, kind: ColumnType) -> Coded:
    text = text.without(pc.is_in(text.entries, pa.array(kind.blanks)))
    if kind.placeholders:
        text = text.without(pc.match_substring_regex(text.entries, kind.placeholders).fill_null(False))
    if kind.rewrite and pc.any(pc.match_substring_regex(text.entries, kind.rewrite[0])).as_py():
        text = text.with_entries(pc.replace_substring_regex(text.entries, *kind.rewrite))
    return text


def _first_match(arrays: Iterable[Any], pattern: str) -> str | None:
    for texts in arrays:
        matches = texts.filter(pc.match_substring_regex(texts, pattern))
        if len(matches):
            return matches[0].as_py()
    return None
