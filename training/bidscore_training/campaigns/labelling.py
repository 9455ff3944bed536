"""Examples from visits and conversions: a visit is positive when its visitor converts within the window after it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from bidscore.console import note
from bidscore.errors import BidscoreError
from bidscore.features.fields import AUDIENCE_FIELDS
from bidscore.features.inventory import text_key
from bidscore_training.campaigns import groups
from bidscore_training.campaigns.counts import Counts, by_campaign, new_tallies, ordinals, tally_columns_sql, to_tallies
from bidscore_training.campaigns.coverage import Coverage, Period, find_coverage
from bidscore_training.campaigns.validation import MIN_POSITIVES
from bidscore_training.logs.engines import Engine
from bidscore_training.logs.workspace import Workspace
from bidscore_training.times import duration, iso

NEGATIVES_PER_POSITIVE = 60
MAX_NEGATIVES = 500_000  # about the paper's largest campaigns
_EXAMPLES_AT_ONCE = 2_000_000
_MARKS = 2**31
_MAX_UNMATCHED_SHARE = 0.5

_UNMATCHED = "SELECT count(*) AS n FROM conversions ANTI JOIN visits USING (visitor)"
# A visit outside its campaign's period is left out even when it has converted: keeping only those would raise the rate.
_POSITIVES = """SELECT DISTINCT c.campaign, v.* FROM visits AS v JOIN conversions AS c ON c.visitor = v.visitor
    JOIN periods AS p ON p.campaign = c.campaign
    ANTI JOIN excluded AS e ON e.campaign = c.campaign AND e.domain = v.domain
    WHERE c.timestamp > v.timestamp AND c.timestamp <= v.timestamp + {window}
        AND v.timestamp BETWEEN p.earliest AND p.latest"""
_CONVERTING = "SELECT DISTINCT campaign, visitor FROM positives"
_VISITS_IN_PERIODS = """SELECT earliest, latest, count(*) AS n FROM visits
    JOIN (SELECT DISTINCT earliest, latest FROM periods) AS once
        ON timestamp BETWEEN earliest AND latest GROUP BY 1, 2"""
_EXCLUDED_VISITS = """SELECT campaign, count(*) AS n FROM visits JOIN excluded USING (domain)
    JOIN periods USING (campaign) WHERE timestamp BETWEEN earliest AND latest GROUP BY 1"""
_CONVERTERS = """SELECT campaign, domain, count(*) AS converters FROM (
    SELECT DISTINCT campaign, domain, visitor FROM positives JOIN samples USING (campaign)) AS once GROUP BY 1, 2"""
_COLUMNS = tally_columns_sql(AUDIENCE_FIELDS)
# A campaign samples the visits whose mark is under its cut, and those of them that are positive are taken off again.
_TALLIES = f"""SELECT tallies.*, coalesce(converters, 0) AS converters FROM (
        SELECT campaign, domain, {", ".join(_COLUMNS)}, coalesce(turn, visitor) % {groups.GROUPS_SQL} AS "group",
            sum(positive)::BIGINT AS positives, sum(negative)::BIGINT AS negatives
        FROM (
            SELECT s.campaign, v.*, 0 AS positive, 1 AS negative FROM visits AS v JOIN samples AS s ON v.mark < s.cut
            ANTI JOIN excluded AS e ON e.campaign = s.campaign AND e.domain = v.domain
            WHERE v.timestamp BETWEEN s.earliest AND s.latest AND v.mark < {{widest}}
            UNION ALL
            SELECT p.*, 1, if(p.mark < s.cut, -1, 0) FROM positives AS p JOIN samples AS s ON s.campaign = p.campaign
        ) AS labelled JOIN people USING (campaign) LEFT JOIN turns USING (campaign, visitor)
        GROUP BY {ordinals(len(_COLUMNS) + 3)}
    ) AS tallies LEFT JOIN ({_CONVERTERS}) AS counted USING (campaign, domain) ORDER BY {ordinals(len(_COLUMNS) + 3)}"""


@dataclass(frozen=True)
class _Plan:
    """One campaign's visits: which are labelled, and how many there are of each class."""

    period: Period
    people: int
    positives: int
    negatives: int

    @property
    def sampled_negatives(self) -> int:
        return min(NEGATIVES_PER_POSITIVE * self.positives, max(MAX_NEGATIVES, self.positives), self.negatives)


def label_visits(
    space: Workspace, visits: Sequence[Path], conversions: Sequence[Path], window: str, exclude: Sequence[str] = ()
) -> Iterator[Counts]:
    """Each campaign's counts. Each of `exclude` is DOMAIN, or CAMPAIGN=DOMAIN; its subdomains go with it."""
    length = duration(window, "--window")
    engine = space.engine
    space.read(visits=visits, conversions=conversions)
    _warn_of_unmatched(engine, _rows(space, "conversions"))
    coverage = find_coverage(engine, length)
    campaigns = sorted(coverage.covered)
    _put_excluded(engine, _parse_exclusions(exclude, campaigns), campaigns)
    plans = _plan(engine, coverage, length)
    labelled = max(plan.positives + plan.negatives for plan in plans.values())
    if not labelled:
        raise BidscoreError(
            f"no visit can be labelled: conversions must cover the whole --window {window} after it, "
            "so give longer logs or a shorter window"
        )
    every = _rows(space, "visits")
    note(f"{every - labelled:,} of {every:,} visits are left out: conversions do not cover their {window} window.")
    for campaign, table in by_campaign(
        _tallies(engine, {name: plan for name, plan in plans.items() if plan.positives})
    ):
        plan = plans[campaign]
        keys, tallies, values = to_tallies(table)
        tallies["positive_weight"] = tallies["positives"]
        tallies["negative_weight"] = tallies["negatives"] * (plan.negatives / max(tallies["negatives"].sum(), 1))
        converters = np.zeros(len(keys))
        converters[tallies["key"]] = np.asarray(table["converters"])
        yield Counts(campaign, keys, tallies, converters, values, "people", iso(coverage.end), window, plan.people)
    yield from (Counts(name, [], new_tallies(0), np.zeros(0), people=0) for name in plans if not plans[name].positives)


def _rows(space: Workspace, kind: str) -> int:
    return sum(account.rows for account in space.accounts[kind])


def _warn_of_unmatched(engine: Engine, conversions: int) -> None:
    unmatched = engine.fetch(_UNMATCHED)[0][0].as_py()
    if unmatched > _MAX_UNMATCHED_SHARE * conversions:
        note(
            f"Warning: {unmatched:,} of {conversions:,} conversions match no visitor in the visits. Unless the visits "
            "are a sample of people, the two logs spell ids differently, and base rates will be too low."
        )


def _plan(engine: Engine, coverage: Coverage, window: int) -> dict[str, _Plan]:
    """Choose each campaign's period, and keep the tables `periods`, `positives`, `people` and `turns`."""
    periods = dict(coverage.covered)
    people = _find_positives(engine, periods, window)
    if few := [name for name in periods if people.get(name, 0) < MIN_POSITIVES]:
        # Conversions that came in one burst cover no whole window, and yet say who converts.
        periods |= {name: coverage.touched[name] for name in few}
        people = _find_positives(engine, periods, window)
        for name in few:
            if people.get(name, 0) >= MIN_POSITIVES:
                note(
                    f"Warning: the conversions of {name} cover too few whole windows, so visits with part of one are "
                    "labelled too, and its base rate may be too low. A shorter --window avoids that."
                )
    engine.keep("turns", groups.TURNS_SQL.format(converting=_CONVERTING))
    positives = _as_dict(engine, "SELECT campaign, count(*) AS n FROM positives GROUP BY campaign")
    excluded = _as_dict(engine, _EXCLUDED_VISITS)
    visits = {Period(row["earliest"], row["latest"]): row["n"] for row in engine.fetch(_VISITS_IN_PERIODS).to_pylist()}
    plans = {}
    for name, period in sorted(periods.items()):
        negatives = visits.get(period, 0) - excluded.get(name, 0) - positives.get(name, 0)
        plans[name] = _Plan(period, people.get(name, 0), positives.get(name, 0), negatives)
    return plans


def _find_positives(engine: Engine, periods: dict[str, Period], window: int) -> dict[str, int]:
    """Returns how many people converted, for each campaign."""
    engine.put("periods", _period_table(periods))
    engine.keep("positives", _POSITIVES.format(window=window))
    engine.keep("people", groups.PEOPLE_SQL.format(converting=_CONVERTING))
    return _as_dict(engine, "SELECT campaign, people FROM people")


def _period_table(periods: dict[str, Period]) -> Any:
    earliest, latest = zip(*periods.values(), strict=True)
    return pa.table({"campaign": list(periods), "earliest": earliest, "latest": latest})


def _tallies(engine: Engine, plans: dict[str, _Plan]) -> Iterator[Any]:
    """A few campaigns at a time, so that no query's memory grows with their number."""
    rounds = np.cumsum([plan.positives + plan.sampled_negatives for plan in plans.values()]) // _EXAMPLES_AT_ONCE
    for number in np.unique(rounds):
        some = {name: plan for (name, plan), turn in zip(plans.items(), rounds, strict=True) if turn == number}
        cuts = [round(plan.sampled_negatives / max(plan.negatives, 1) * _MARKS) for plan in some.values()]
        periods = _period_table({name: plan.period for name, plan in some.items()})
        engine.put("samples", periods.append_column("cut", [cuts]))
        yield from engine.batches(_TALLIES.format(widest=max(cuts)))


def _as_dict(engine: Engine, sql: str) -> dict[str, int]:
    return dict(zip(*engine.fetch(sql).to_pydict().values(), strict=True))


def _put_excluded(engine: Engine, rules: dict[str, list[str]], campaigns: list[str]) -> None:
    """Put the table `excluded`, of each campaign and each domain that it leaves out."""
    endings = tuple("." + domain for domains in rules.values() for domain in domains)
    domains = engine.fetch("SELECT DISTINCT domain FROM visits")[0].to_pylist() if rules else []
    suspects = [key for key in domains if ("." + key).endswith(endings)]
    rows = []
    for campaign in campaigns:
        own = tuple("." + domain for domain in (*rules.get("", ()), *rules.get(campaign, ())))
        rows += [{"campaign": campaign, "domain": key} for key in suspects if ("." + key).endswith(own)]
    engine.put("excluded", pa.Table.from_pylist(rows, pa.schema({"campaign": pa.string(), "domain": pa.string()})))


def _parse_exclusions(exclude: Sequence[str], campaigns: Sequence[str]) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for rule in exclude:
        campaign, _, domain = rule.rpartition("=")
        if (key := text_key(domain)) is None:
            raise BidscoreError(f"--exclude {rule}: {domain!r} is not a domain or app bundle")
        if campaign and campaign not in campaigns:
            raise BidscoreError(f"--exclude {rule}: the conversions have no campaign {campaign!r}")
        found.setdefault(campaign, []).append(key)
    return found
