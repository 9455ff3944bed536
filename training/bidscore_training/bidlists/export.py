"""Scores the lines of a list, writes them, and tells the user what the list does and what it left out."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from bidscore.console import counted, note
from bidscore.errors import BidscoreError
from bidscore.features.hosts import parents
from bidscore.inputs.inventory import listed_shares
from bidscore.inputs.options import Reading
from bidscore.scoring.model import Model
from bidscore.scoring.query import Query
from bidscore.store.versions import Store
from bidscore_training.bidlists.candidates import count_unnamed, nameable_shares, traffic_shares, with_tiny_shares
from bidscore_training.bidlists.factors import Bounds, mean_factor, normalised
from bidscore_training.bidlists.limits import within_limits
from bidscore_training.bidlists.platforms import PLATFORMS, Line, Platform, channels
from bidscore_training.campaigns.archive import Archive
from bidscore_training.outputs import write_output

_KEYS_AT_ONCE = 512


@dataclass(frozen=True)
class Settings:
    """The flags of `bidscore export` that shape a list. `format` is a key of PLATFORMS."""

    format: str
    bounds: Bounds
    normalise: bool
    limit: int | None
    owner: str | None

    @property
    def platform(self) -> Platform:
        return PLATFORMS[self.format]


def export_campaign(
    store: Store,
    version: str | None,
    name: str,
    settings: Settings,
    domains: Sequence[Path],
    reading: Reading,
    output: Path | None,
) -> None:
    """Write the list of the campaign `name`.

    Args:
        version: None for the one that serves.
        domains: Files of the domains to list. With none, it lists all that the store may name.
        reading: How to read those files.
        output: A file, a folder for DV360's channels, or None for standard output.
    """
    model = Model.open(store, version)
    campaign = model.campaign(name)
    pricing = model.pricings.get(name)
    counts = Archive(store).counts(campaign.examples, name) if store.examples.exists() else None

    left_out = Counter[str]()
    if domains:
        shares, unusable_count = listed_shares(domains, reading)
        left_out["entries of --domains that name no domain or app"] = unusable_count
    elif counts:
        shares = nameable_shares(store, model, campaign, counts)
        left_out["learnt domains that too few people went to, for privacy"] = count_unnamed(model, counts, shares)
    else:
        raise BidscoreError(
            f"{store.root} is a replica, which keeps no names: pass --domains, or use the trainer's store"
        )
    training_shares = traffic_shares(counts) if counts else shares
    if pricing:
        shares = with_tiny_shares(pricing.rule.blocked) | shares

    lines = _score_lines(model, name, shares, settings.bounds)
    lines = within_limits(name, lines, settings.platform, settings.limit, left_out)
    omissions = [f"Left out {count:,} {reason}." for reason, count in left_out.items() if count]
    if not lines:
        raise BidscoreError(" ".join(["there is no domain to export: name some with --domains.", *omissions]))
    if settings.normalise:
        lines = normalised(lines, training_shares, settings.bounds)
    _write(name, lines, settings, output)

    note(f"Exported {counted(len(lines), 'domain')} from version {model.version}, scored without context.")
    for remark in (*_effect_remarks(lines, training_shares, settings), *_platform_remarks(lines, settings), *omissions):
        note(remark)
    if campaign.summary.verdict != "good":
        note(f"Warning: the verdict on {name} is {campaign.summary.verdict}. {campaign.summary.verdict_text}")
    if pricing and pricing.rule.paused:
        note(f"Warning: the rules pause {name}, but a list cannot pause a campaign. Pause it on the platform too.")


def _score_lines(model: Model, campaign: str, shares: Mapping[str, float], bounds: Bounds) -> list[Line]:
    keys = list(shares)
    pricing = model.pricings.get(campaign)
    query = Query(campaigns=(campaign,))
    lines = []
    for start in range(0, len(keys), _KEYS_AT_ONCE):
        batch = keys[start : start + _KEYS_AT_ONCE]
        for key, (_, basis, (score,)) in zip(batch, model.scorer.rank(batch, query), strict=True):
            is_blocked = bool(pricing and pricing.blocks(key))
            factor = 0 if is_blocked else bounds.factor(score.lift)
            lines.append(Line(key, basis, score, factor, shares[key], is_blocked))
    return lines


def _write(campaign: str, lines: Sequence[Line], settings: Settings, output: Path | None) -> None:
    if settings.platform.takes_channel_files and output and _names_folder(output):
        _write_channel_files(lines, output)
    else:
        write_output(output, settings.platform.write(campaign, lines, settings.owner))


def _names_folder(path: Path) -> bool:
    """Say whether a path is a folder. One that does not exist yet counts as a folder when it has no suffix."""
    return path.is_dir() if path.exists() else not path.suffix


def _write_channel_files(lines: Sequence[Line], folder: Path) -> None:
    written = set()
    for channel in channels(lines):
        path = folder / f"{channel.name}.csv"
        write_output(path, channel.file_text())
        written.add(path)
        note(f"{path}: {counted(len(channel.lines), 'line')}, with a mean factor of {channel.mean_factor:g}")
    for path in sorted(set(folder.glob("tier-[1-6].csv")) - written):
        note(f"Warning: {path} is from an earlier export, and its tier is now empty.")


def _effect_remarks(lines: Sequence[Line], training_shares: Mapping[str, float], settings: Settings) -> Iterator[str]:
    """Say how much of the traffic the list covers, and how it moves the mean bid."""
    bounds = settings.bounds
    floored_count = sum(line.factor == bounds.floor for line in lines)
    capped_count = sum(line.factor == bounds.cap for line in lines)
    yield f"{floored_count:,} are at the floor of {bounds.floor:g}, and {capped_count:,} at the cap of {bounds.cap:g}."

    listed_share = sum(training_shares.get(line.key, 0) for line in lines)
    blank_share = training_shares.get("", 0)
    blank_remark = f", of which {blank_share:.0%} names no site or app" if blank_share else ""
    yield f"They cover {listed_share:.0%} of the training traffic{blank_remark}. The rest keeps a factor of 1."

    mean = mean_factor(lines, training_shares)
    advice = "" if settings.normalise or round(mean, 2) == 1 else " --normalise brings it to 1."
    yield f"The mean factor over that traffic is {mean:.2f}, so the mean bid is that many times the base bid.{advice}"


def _platform_remarks(lines: Sequence[Line], settings: Settings) -> Iterator[str]:
    if settings.platform.matches_subdomains:
        keys = {line.key for line in lines}
        subdomain_count = sum(not keys.isdisjoint(parents(key)) for key in keys)
        if subdomain_count:
            yield f"{subdomain_count:,} are subdomains of another line, and get the lower of the two factors."
    if settings.platform.needs_owner and not settings.owner:
        yield "The list has no owner yet: pass --owner with an ad group's id, or add one before posting it."
