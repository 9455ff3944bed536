"""Chooses, scores and writes the lines of a list, and says what was left out."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import compress
from pathlib import Path

import numpy as np

from bidscore.console import note
from bidscore.errors import BidscoreError
from bidscore.features.hashing import fingerprints
from bidscore.features.hosts import parents
from bidscore.inputs.inventory import listed_shares
from bidscore.inputs.options import Reading
from bidscore.scoring.model import Model
from bidscore.scoring.query import Query
from bidscore.store.manifest import Campaign
from bidscore.store.versions import Store
from bidscore_training.bidlists.factors import Bounds, mean_factor, normalised
from bidscore_training.bidlists.platforms import PLATFORMS, Line, channel_file, channels
from bidscore_training.campaigns.archive import Archive
from bidscore_training.campaigns.counts import Counts
from bidscore_training.campaigns.naming import MIN_IMPRESSIONS, nameable
from bidscore_training.embeddings.checkpoint import Checkpoint
from bidscore_training.outputs import write_output

_KEYS_AT_ONCE = 512
_TINY_SHARE = 1e-9  # of the traffic, for a key that the campaign has not met


@dataclass(frozen=True)
class Settings:
    format: str
    bounds: Bounds
    normalise: bool
    limit: int | None
    owner: str | None


def export_campaign(
    store: Store,
    version: str | None,
    name: str,
    settings: Settings,
    domains: Sequence[Path],
    reading: Reading,
    output: Path | None,
) -> None:
    model = Model.open(store, version)
    campaign = model.campaign(name)
    counts = Archive(store).counts(campaign.examples, name) if store.examples.exists() else None
    left_out = Counter[str]()
    if domains:
        traffic, left_out["entries of --domains that name no domain or app"] = listed_shares(domains, reading)
    elif counts:
        traffic = _known(store, model, campaign, counts, left_out)
    else:
        raise BidscoreError(
            f"{store.root} is a replica, which keeps no names: pass --domains, or use the trainer's store"
        )
    training_shares = _shares(counts) if counts else traffic
    if pricing := model.pricings.get(name):
        traffic = dict.fromkeys(pricing.rule.blocked, _TINY_SHARE) | traffic
    lines = _within_limits(name, _scored(model, name, traffic, settings.bounds), settings, left_out)
    causes = [f"Left out {count:,} {reason}." for reason, count in left_out.items() if count]
    if not lines:
        raise BidscoreError(" ".join(["there is no domain to export: name some with --domains.", *causes]))
    if settings.normalise:
        lines = normalised(lines, training_shares, settings.bounds)
    _write(name, lines, settings, output)
    note(f"Exported {len(lines):,} domains from version {model.version}, scored without context.")
    for remark in (*_remarks(lines, training_shares, settings), *causes):
        note(remark)
    if campaign.summary.verdict != "good":
        note(f"Warning: the verdict on {name} is {campaign.summary.verdict}. {campaign.summary.verdict_text}")
    if pricing and pricing.rule.paused:
        note(f"Warning: the rules pause {name}, and a list cannot. Pause it on the platform too.")


def _remarks(lines: Sequence[Line], training_shares: dict[str, float], settings: Settings) -> Iterator[str]:
    floor, cap = settings.bounds.floor, settings.bounds.cap
    floored = sum(line.factor == floor for line in lines)
    capped = sum(line.factor == cap for line in lines)
    yield f"{floored:,} are at the floor of {floor:g}, and {capped:,} at the cap of {cap:g}."
    listed = sum(training_shares.get(line.key, 0) for line in lines)
    blank = training_shares.get("", 0)
    yield (
        f"They cover {listed:.0%} of the training traffic"
        + (f", of which {blank:.0%} names no site or app" if blank else "")
        + ". The rest keeps a factor of 1."
    )
    mean = mean_factor(lines, training_shares)
    advice = "" if settings.normalise or round(mean, 2) == 1 else " --normalise brings it to 1."
    yield f"The mean factor over that traffic is {mean:.2f}, so the mean bid is that many times the base bid.{advice}"
    if settings.format == "ttd":
        keys = {line.key for line in lines}
        if nested := sum(not keys.isdisjoint(parents(key)) for key in keys):
            yield f"{nested:,} are subdomains of another line, and get the lower of the two factors."
        if not settings.owner:
            yield "The list has no owner yet: pass --owner with an ad group's id, or add one before posting it."


def _shares(counts: Counts) -> dict[str, float]:
    weight = counts.positive_weight + counts.negative_weight
    return dict(zip(counts.keys, (weight / weight.sum()).tolist(), strict=True))


def _known(store: Store, model: Model, campaign: Campaign, counts: Counts, left_out: Counter[str]) -> dict[str, float]:
    """Every key that the model knows and may name, with its share of the campaign's traffic where it has one."""
    shares = _shares(counts)
    traffic = Checkpoint(store).traffic() if Checkpoint(store).exists() and model.bids.encoder.learnt.size else {}
    if counts.goal:
        # Browsing says little about where this campaign's impressions are.
        traffic = dict.fromkeys(traffic, _TINY_SHARE)
    if campaign.shared and (shared := Archive(store).shared(campaign.shared)):
        common = compress(shared.keys, shared.impressions >= MIN_IMPRESSIONS)
        traffic |= dict.fromkeys(filter(None, common), _TINY_SHARE)
    if campaign.seeding:
        traffic = (
            dict.fromkeys(Archive(store).seeds(campaign.seeding.seeds, counts.campaign).every_key(), _TINY_SHARE)
            | traffic
        )
    traffic |= dict.fromkeys(compress(counts.keys, nameable(counts)), _TINY_SHARE)
    traffic |= {key: share for key, share in shares.items() if key in traffic and share}
    known = np.union1d(
        model.bids.encoder.learnt, fingerprints(list(filter(None, counts.keys)), model.bids.encoder.hashing.seed)
    )
    unnamed = np.setdiff1d(known, fingerprints(list(traffic), model.bids.encoder.hashing.seed))
    left_out["learnt domains that too few people stand behind to be named"] = len(unnamed)
    return traffic


def _scored(model: Model, campaign: str, traffic: dict[str, float], bounds: Bounds) -> list[Line]:
    keys = list(traffic)
    pricing = model.pricings.get(campaign)
    lines = []
    for start in range(0, len(keys), _KEYS_AT_ONCE):
        some = keys[start : start + _KEYS_AT_ONCE]
        for key, (_, basis, (score,)) in zip(some, model.scorer.rank(some, Query(campaigns=(campaign,))), strict=True):
            blocked = bool(pricing and pricing.blocks(key))
            lines.append(Line(key, basis, score, 0 if blocked else bounds.factor(score.lift), traffic[key], blocked))
    return lines


def _within_limits(campaign: str, lines: list[Line], settings: Settings, left_out: Counter[str]) -> list[Line]:
    platform = PLATFORMS[settings.format]

    def keep(kept: list[Line], reason: str) -> list[Line]:
        left_out[reason] += len(lines) - len(kept)
        return kept

    def by_lift(some: list[Line]) -> list[Line]:
        return sorted(some, key=lambda line: (line.blocked, -line.score.lift, line.key))

    if not platform.apps:
        lines = keep([line for line in lines if line.key == line.entry], "apps, since this list holds domains only")
    if not platform.blocks:
        lines = keep([line for line in lines if not line.blocked], "that the rules block: exclude them on the platform")
    if platform.entry_bytes:
        longest = platform.entry_bytes
        lines = keep([line for line in lines if len(line.entry) <= longest], f"entries of more than {longest} bytes")
    # An unlisted domain gets a factor of 1, so the lines to keep are the blocked, then the busy ones far from 1.
    lines.sort(key=lambda line: (not line.blocked, -line.traffic * abs(math.log(max(line.factor, 0.01))), line.key))
    if most := min(filter(None, (platform.lines, settings.limit)), default=None):
        lines = keep(lines[:most], f"domains that move the least spend, to stay within {most:,} lines")
    while platform.total_bytes and (size := len(platform.write(campaign, by_lift(lines), None))) > platform.total_bytes:
        fitting = int(len(lines) * platform.total_bytes / size * 0.99)
        lines = keep(
            lines[:fitting], f"domains that move the least spend, to stay within {platform.total_bytes:,} bytes"
        )
    return by_lift(lines)


def _write(campaign: str, lines: Sequence[Line], settings: Settings, output: Path | None) -> None:
    if settings.format == "dv360" and output and (output.is_dir() or not (output.suffix or output.exists())):
        tiers = {f"{name}.csv": (mean, members) for name, mean, members in channels(lines)}
        for name, (mean, members) in tiers.items():
            write_output(output / name, channel_file(members))
            note(f"{output / name}: {len(members):,} entries, with a mean factor of {mean:g}")
        for stale in output.glob("tier-[1-6].csv"):
            if stale.name not in tiers:
                note(f"Warning: {stale} is from an earlier export, and its tier is now empty.")
        return
    write_output(output, PLATFORMS[settings.format].write(campaign, lines, settings.owner))
