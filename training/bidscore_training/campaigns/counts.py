"""A campaign's examples as counts per distinct input, which hold no ids and are all that fitting needs."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import groupby
from typing import Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa

from bidscore.answers import SEEDED
from bidscore.arrays import Array, Floats, Ints
from bidscore.features.context import CLOCK, HOURS_IN_A_WEEK, Context, hour_of_week
from bidscore.features.fields import FIELDS, Field
from bidscore_training.times import DAY, HOUR, MINUTE

Goal = Literal["click", "conversion"]
Grouping = Literal["people", "periods", "rows"]

NO_DAY = -1
# `positives` and `negatives` count examples. A weight is how much traffic those examples stand for.
TOTALS = ("positives", "negatives", "positive_weight", "negative_weight")
_TALLY = [("key", "<i4"), ("day", "<i4"), ("group", "<i2"), *((name, "<f8") for name in TOTALS)]


@dataclass(frozen=True)
class Counts:
    """One campaign's examples. These attribute names are stored.

    Attributes:
        keys: The inventory keys. Blank inventory is the empty string.
        tallies: A record for each distinct input: its position in `keys`, its day since 1970, its group, its totals,
            and for each field its position in `values`, counted from 1, or 0 for no value.
        converters: For each key, the independent positives: one visitor's many visits count once.
        values: The values of each field that the examples have.
        grouping: What is kept together in a group, and so left out together in validation.
        people: How many visitors converted in all, where that is known.
        goal: What an impression campaign predicts. An audience campaign has none.
        is_traffic: Whether there are no examples, and the weights are a seeded campaign's traffic at its assumed rate.
    """

    campaign: str
    keys: list[str]
    tallies: Array
    converters: Floats
    values: dict[str, list[str]] = field(default_factory=dict)
    grouping: Grouping = "rows"
    data_through: str | None = None
    window: str | None = None
    people: int | None = None
    goal: Goal | None = None
    is_traffic: bool = False

    @property
    def kind(self) -> str:
        return SEEDED if self.is_traffic else "impression" if self.goal else "audience"

    @cached_property
    def positives(self) -> Floats:
        return self._by_key("positives")

    @cached_property
    def negatives(self) -> Floats:
        return self._by_key("negatives")

    @cached_property
    def positive_weight(self) -> Floats:
        return self._by_key("positive_weight")

    @cached_property
    def negative_weight(self) -> Floats:
        return self._by_key("negative_weight")

    @property
    def base_rate(self) -> float:
        return float(self.positive_weight.sum() / (self.positive_weight.sum() + self.negative_weight.sum()))

    @property
    def independent_positives(self) -> float:
        """Converting people where they are known, and otherwise positive examples."""
        return float(self.converters.sum() if self.people is None else self.people)

    def with_keys(self, more: Iterable[str]) -> "Counts":
        """The same counts, listing also these keys, so that a head can have weights for them."""
        keys = list(dict.fromkeys([*self.keys, *more]))
        return replace(self, keys=keys, converters=np.pad(self.converters, (0, len(keys) - len(self.keys))))

    def contexts(self, tallies: Array) -> list[Context]:
        """The context of each of these tallies, as a request would give it."""
        columns = [(name, values, tallies[name].tolist()) for name, values in self.values.items()]
        return [
            tuple((name, values[codes[index] - 1]) for name, values, codes in columns if codes[index])
            for index in range(len(tallies))
        ]

    def _by_key(self, tally: str) -> Floats:
        return np.bincount(self.tallies["key"], self.tallies[tally], len(self.keys))


class Scaled(NamedTuple):
    """Each tally's weight in a fit, by class. Adding `correction` to a fitted logit gives the true one."""

    positive: Floats
    negative: Floats
    correction: float


def scale_classes(counts: Counts, max_ratio: float) -> Scaled:
    """Scale each class to the examples really seen, so that penalties weigh against real evidence.

    Negatives count for at most `max_ratio` times the positives. They add little beyond that, and a table of counts
    cannot show whether they were a sample.
    """
    positives = counts.converters.sum()
    positive_scale = positives / counts.positive_weight.sum()
    negative_scale = min(counts.negatives.sum(), max_ratio * positives) / counts.negative_weight.sum()
    return Scaled(
        counts.tallies["positive_weight"] * positive_scale,
        counts.tallies["negative_weight"] * negative_scale,
        float(np.log(negative_scale / positive_scale)),
    )


def new_tallies(size: int, fields: Iterable[str] = ()) -> Array:
    tallies = np.zeros(size, _TALLY + [(name, "<i4") for name in fields])
    tallies["day"] = NO_DAY
    return tallies


def tally_columns_sql(fields: Sequence[Field]) -> list[str]:
    """What tells one tally from another besides its key and group, as SQL over a table of rows."""
    quarter = f"floor(timestamp / {15 * MINUTE})::BIGINT"
    return [
        f"floor(timestamp / {DAY})::BIGINT AS day",
        f"floor(timestamp / {HOUR})::BIGINT % {HOURS_IN_A_WEEK} AS hour",
        f"floor(({quarter} * 15 + utc_offset) / 60 + {HOURS_IN_A_WEEK})::BIGINT % {HOURS_IN_A_WEEK} AS local_hour",
        *(f'"{each.name}"' for each in fields),
    ]


def ordinals(count: int) -> str:
    """The first `count` columns of a query, for GROUP BY and ORDER BY."""
    return ", ".join(map(str, range(1, count + 1)))


class Tallies(NamedTuple):
    keys: list[str]
    tallies: Array
    values: dict[str, list[str]]


def to_tallies(table: Any, empty_fields: Iterable[str] = ()) -> Tallies:
    """From rows with a domain, the columns of `tally_columns_sql`, and any of `group` and the totals.

    A field with no value is left out, unless it is among `empty_fields`.
    """
    codes: dict[str, Ints] = {}
    values: dict[str, list[str]] = {}
    for name in (*(each.name for each in FIELDS), *CLOCK):
        if name in table.column_names and (name in empty_fields or table[name].null_count < len(table)):
            encoded = table[name].combine_chunks().dictionary_encode()
            codes[name] = np.asarray(encoded.indices.fill_null(-1)) + 1
            distinct = encoded.dictionary.to_pylist()
            values[name] = [str(hour_of_week(hour * 60)) for hour in distinct] if name in CLOCK else distinct
    tallies = new_tallies(len(table), codes)
    domains = table["domain"].fill_null("").combine_chunks().dictionary_encode()
    columns: Mapping[str, Array] = {
        "key": np.asarray(domains.indices),
        "day": np.asarray(table["day"].fill_null(NO_DAY)),
        **{name: np.asarray(table[name]) for name in ("group", *TOTALS) if name in table.column_names},
        **codes,
    }
    for name, column in columns.items():
        tallies[name] = column
    return Tallies(domains.dictionary.to_pylist(), tallies, values)


def by_campaign(batches: Iterable[Any]) -> Iterator[tuple[str, Any]]:
    """Each campaign's rows, from batches in campaign order."""

    def runs() -> Iterator[tuple[str, Any]]:
        for batch in batches:
            names = batch["campaign"].dictionary_encode()
            edges = np.flatnonzero(np.diff(np.asarray(names.indices), prepend=-1, append=-1)).tolist()
            yield from (
                (name, batch[a:b]) for name, a, b in zip(names.dictionary.to_pylist(), edges, edges[1:], strict=False)
            )

    for campaign, pieces in groupby(runs(), lambda run: run[0]):
        yield campaign, pa.Table.from_batches([piece for _, piece in pieces])
