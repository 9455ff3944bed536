"""Finds columns among a file's headings. Cells are addressed by position, so no heading ever becomes SQL."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from urllib.parse import unquote

from bidscore.errors import BidscoreError
from bidscore.inputs.options import Reading
from bidscore_training.logs.formats.source import Source
from bidscore_training.logs.schema import TEXT, Column, ColumnType, plain


@dataclass(frozen=True)
class Cell:
    """SQL for a text, and what `inspect` calls it.

    `type` reads the text in place of the column's own. The `fallback` is read for rows in which that gives no value.
    """

    sql: str
    shown: str
    type: ColumnType | None = None
    fallback: "Cell | None" = None

    def with_fallbacks(self) -> list["Cell"]:
        return [self, *(self.fallback.with_fallbacks() if self.fallback else [])]


@dataclass(frozen=True)
class Layout:
    """How one kind of export holds a table.

    `aside` maps a reason to the condition for rows that are expected and not wanted. Rows that lack a `lenient`
    column are set aside too. Neither count as bad rows. `extras` are read like columns, but are not in the table.
    """

    name: str
    cells: dict[str, Cell | None]
    aside: dict[str, str] = field(default_factory=dict)
    lenient: tuple[str, ...] = ()
    extras: dict[str, Cell | None] = field(default_factory=dict)


def chosen_headings(reading: Reading) -> list[tuple[str, str]]:
    """The column and the heading of each --column."""
    pairs = [rule.partition("=")[::2] for rule in reading.column]
    for rule, (column, heading) in zip(reading.column, pairs, strict=True):
        if not (column and heading):
            raise BidscoreError(f"--column {rule}: write it as COLUMN=HEADING, such as visitor=uid")
    return [(column.strip().lower(), heading.strip()) for column, heading in pairs]


def spellings(column: Column) -> list[list[str]]:
    return [[plain(name) for name in tier.split()] for tier in (column.name, *column.headings)]


class Headings:
    def __init__(self, source: Source, reading: Reading, name: str) -> None:
        self.source, self.reading, self.name = source, reading, name
        self.places: set[int] = set()
        self.incidental_places: set[int] = set()  # these do not make a row less blank
        self.parameters: dict[str, str] = {}
        self.rules_used: set[tuple[str, str]] = set()
        self._plain = [plain(heading) for heading in source.headings]

    def has(self, *headings: str) -> bool:
        return any(plain(heading) in self._plain for heading in headings)

    def cell(self, heading: str) -> Cell | None:
        """A heading, or a path such as user.id into a nested value."""
        places = [at for at, each in enumerate(self.source.headings) if each == heading]
        places = places or [at for at, each in enumerate(self._plain) if each and each == plain(heading)]
        if places:
            return self._only(places, heading)
        outer, _, inner = heading.partition(".")
        return self.inside(found, inner) if inner and (found := self.cell(outer)) else None

    def inside(self, outer: Cell, path: str) -> Cell:
        pointer = self.constant("/" + path.replace("~", "~0").replace("/", "~1").replace(".", "/"))
        return Cell(f"nullif(try(json_extract_string({outer.sql}, {pointer})), '')", f"{outer.shown}.{path}")

    def constant(self, text: str) -> str:
        """SQL for a text that a user gave, as a parameter."""
        name = f"constant{len(self.parameters)}"
        self.parameters[name] = text
        return f"${name}"

    def first(self, *headings: str) -> Cell | None:
        """In each row, the first of these that is not empty."""
        return either(*map(self.cell, headings))

    def chosen(self, column: str) -> Cell | None:
        for rule in chosen_headings(self.reading):
            if rule[0] == column and (found := self.cell(rule[1]) or self._folder([plain(rule[1])])):
                self.rules_used.add(rule)
                return found
        return None

    def column(self, column: Column) -> Cell | None:
        """By --column, or by the best of its usual names that --column has not given to another."""
        if found := self.chosen(column.name):
            return found
        taken = {plain(heading) for _, heading in chosen_headings(self.reading)}
        for tier in spellings(column):
            if places := [at for at, each in enumerate(self._plain) if each in tier and each not in taken]:
                return self._incidental(places[0]) if column.incidental else self._only(places, column.name)
        return next(filter(None, map(self._folder, spellings(column))), None)

    def first_cell(self) -> Cell:
        """The file's first column with a heading, where a report labels its totals and notes."""
        place = next((place for place, heading in enumerate(self._plain) if heading), 0)
        return replace(self._incidental(place), type=TEXT)

    def listed(self) -> str:
        return ", ".join(self.source.headings)[:300]

    def missing(self, column: str) -> BidscoreError:
        return BidscoreError(
            f"{self.name} has no column {column}: pass --column {column}=HEADING. It has: {self.listed()}"
        )

    def holds_objects(self, heading: str) -> bool:
        if plain(heading) not in self._plain:
            return False
        values = next(self.source.blocks([self._plain.index(plain(heading))])).column(0).drop_null()
        return any(value and value.startswith("{") for value in values[:100].to_pylist())

    def _folder(self, names: Sequence[str]) -> Cell | None:
        """Hive keeps a column in the names of folders, as in campaign=tyres/."""
        for heading, value in reversed(re.findall(r"([^/=]+)=([^/]*)(?=/)", self.name)):
            if plain(heading) in names:
                text = self.constant("" if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value).strip())
                return Cell(f"nullif({text}, '')", f"the folder {heading}=")
        return None

    def _incidental(self, place: int) -> Cell:
        self.incidental_places.add(place)
        return Cell(f"t{place}", self.source.headings[place])

    def _only(self, places: Sequence[int], column: str) -> Cell:
        if len(places) > 1:
            names = [self.source.headings[at] for at in places]
            mend = f"pass --column {column}={names[0]}, or another" if len(set(names)) > 1 else "rename one"
            raise BidscoreError(f"{self.name}: {' and '.join(names)} could each be the {column}: {mend}")
        self.places.add(places[0])
        return Cell(f"t{places[0]}", self.source.headings[places[0]])


def either(*cells: Cell | None) -> Cell | None:
    found = [cell for cell in dict.fromkeys(cells) if cell]
    if len(found) <= 1:
        return found[0] if found else None
    return Cell(f"coalesce({', '.join(cell.sql for cell in found)})", ", else ".join(cell.shown for cell in found))


def in_turn(*cells: Cell | None) -> Cell | None:
    """In each row, the first of these that gives a value. Unlike `either`, it passes over what is not understood."""
    chain = None
    for link in reversed([each for cell in cells if cell for each in cell.with_fallbacks()]):
        chain = replace(link, fallback=chain)
    return chain


def sql(cell: Cell | None) -> str:
    return cell.sql if cell else "NULL::VARCHAR"
