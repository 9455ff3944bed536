"""Reads a TOML file of bidding rules, and finds all of its faults at once."""

import tomllib
from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from bidscore.errors import BidscoreError
from bidscore.features.inventory import text_key
from bidscore.store.manifest import Rule, Tier

MAX_BYTES = 8 * 1024 * 1024
MAX_AMOUNT = 1e9
MAX_TIERS = 100  # of one campaign
MAX_ID_LENGTH = 128
_AMOUNTS = ("value", "base_cpm", "max_cpm")


def read_rules(path: Path, kinds: Mapping[str, str]) -> dict[str, Rule]:
    """The rule of each campaign that the file names. `kinds` has the kind of each campaign in the model."""
    document = _document(path)
    faults = [_unknown(name, "a section", ["campaigns"]) for name in document if name != "campaigns"]
    tables = document.get("campaigns", {})
    if not isinstance(tables, dict):
        faults.append("campaigns must be a table, as in [campaigns.tyres]")
        tables = {}
    for name, table in tables.items():
        if name not in kinds:
            faults.append(_unknown(name, "a campaign of this model", list(kinds)))
        faults += [f"campaigns.{name}: {fault}" for fault in _faults(table, kinds.get(name))]
    if faults:
        raise BidscoreError(f"{path} has {len(faults)} fault{'s' * (len(faults) > 1)}: {'; '.join(faults)}")
    return {name: _rule(table) for name, table in tables.items()}


def _document(path: Path) -> dict[str, Any]:
    with path.open("rb") as file:
        content = file.read(MAX_BYTES + 1)
    if len(content) > MAX_BYTES:
        raise BidscoreError(f"{path} is over {MAX_BYTES >> 20} MiB, the limit for rules")
    try:
        return tomllib.loads(content.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise BidscoreError(f"{path} is not in UTF-8, which TOML requires") from None
    except (ValueError, RecursionError) as fault:
        raise BidscoreError(f"{path} is not TOML: {fault}") from None


def _faults(table: Any, kind: str | None) -> Iterator[str]:
    if not isinstance(table, dict):
        yield "must be a table of settings"
        return
    settings = list(Rule.__struct_fields__)
    yield from (_unknown(name, "a setting", settings) for name in table if name not in settings)
    for name in _AMOUNTS:
        if name in table and not (type(table[name]) in (int, float) and 0 < table[name] <= MAX_AMOUNT):
            yield f"{name} must be a number above 0, without quotes, and at most {MAX_AMOUNT:,.0f}"
    if not isinstance(table.get("paused", False), bool):
        yield "paused must be true or false"
    blocked = table.get("blocked", [])
    if isinstance(blocked, list):
        yield from (f"blocked has {each!r}, which is no domain or app" for each in blocked if _key(each) is None)
    else:
        yield 'blocked must be a list, as in ["bad.example"]'
    yield from _tier_faults(table.get("tiers", []))
    if kind == "impression" and "base_cpm" in table and "value" not in table:
        yield "an impression campaign is priced from value, and base_cpm is not used"
    if kind not in (None, "impression") and "value" in table and "base_cpm" not in table:
        yield f"value cannot price this {kind} campaign, whose probability is not per impression: give base_cpm"


def _tier_faults(tiers: Any) -> Iterator[str]:
    if not (isinstance(tiers, list) and all(isinstance(tier, dict) for tier in tiers)):
        yield "tiers must be a list of tables, each headed as in [[campaigns.tyres.tiers]]"
        return
    if len(tiers) > MAX_TIERS:
        yield f"a campaign may have at most {MAX_TIERS} tiers"
        return
    settings = list(Tier.__struct_fields__)
    for number, tier in enumerate(tiers, 1):
        yield from (f"tier {number}: {_unknown(name, 'a setting', settings)}" for name in tier if name not in settings)
        if not (type(tier.get("min_percentile")) in (int, float) and 0 <= tier["min_percentile"] <= 100):
            yield f"tier {number}: min_percentile must be a number from 0 to 100, without quotes"
        ids = {name: tier[name] for name in ("deal", "segment") if name in tier}
        if not ids:
            yield f"tier {number}: needs a deal, a segment or both"
        for name in (name for name, value in ids.items() if not _is_id(value)):
            yield f"tier {number}: {name} must be 1 to {MAX_ID_LENGTH} printable characters, with no space at an end"


def _is_id(value: Any) -> bool:
    """An exchange may give a number as an id."""
    text = str(value) if type(value) in (str, int) else ""
    return 0 < len(text) <= MAX_ID_LENGTH and text.isprintable() and text == text.strip()


def _tier(table: dict[str, Any]) -> Tier:
    ids = {name: str(table[name]) for name in ("deal", "segment") if name in table}
    return Tier(float(table["min_percentile"]), **ids)


def _rule(table: dict[str, Any]) -> Rule:
    amounts: dict[str, Any] = {name: float(table[name]) for name in _AMOUNTS if name in table}
    blocked = sorted(set(filter(None, map(_key, table.get("blocked", [])))))
    tiers = sorted(map(_tier, table.get("tiers", [])), key=lambda tier: tier.min_percentile)
    return Rule(**amounts, paused=table.get("paused", False), blocked=blocked, tiers=tiers)


def _key(entry: Any) -> str | None:
    """An Apple id may be written as a number."""
    return text_key(str(entry).removeprefix("*.")) if type(entry) in (str, int) else None


def _unknown(name: str, what: str, known: list[str]) -> str:
    return f"{name!r} is not {what}" + "".join(f" (is it {near!r}?)" for near in get_close_matches(name, known, 1))
