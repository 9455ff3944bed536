"""`bidscore train`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from cyclopts import App, Parameter
from cyclopts.validators import Number

from bidscore.answers import SEEDED
from bidscore.cli.options import (
    ARTIFACTS,
    Artifacts,
    Count,
    Descriptions,
    Engine,
    Exclude,
    Files,
    Force,
    Goal,
    How,
    HowEvents,
    Json,
    Master,
    NegativeRate,
    NoPublish,
    Seed,
    SeedDomains,
    Strict,
    TextModel,
    Threads,
    cores,
    spark_master,
)
from bidscore.console import announce, print_json, print_table, printable
from bidscore.errors import BidscoreError
from bidscore.inputs.options import Reading
from bidscore.inputs.paths import STANDARD_INPUT
from bidscore.store.versions import Store

if TYPE_CHECKING:
    from bidscore_training.campaigns.train import Outcome

app = App(name="train", help="Learn from logs.")


@app.command
def embeddings(
    *visits: Path,
    max_gap: str = "30m",
    pair_window: Count | None = None,
    epochs: Count | None = None,
    fresh: bool = False,
    buckets: Count | None = None,
    rows: Count | None = None,
    hashes: Annotated[int | None, Parameter(validator=Number(gte=1, lte=8))] = None,
    dimension: Annotated[int | None, Parameter(validator=Number(gte=1, lte=1024))] = None,
    negatives: Annotated[int, Parameter(validator=Number(gte=1, lte=100))] = 5,
    learning_rate: Annotated[float, Parameter(validator=Number(gt=0, lte=1))] = 0.05,
    subsample: Annotated[float, Parameter(validator=Number(gte=0, lte=1))] = 1e-4,
    device: Literal["auto", "cpu", "cuda"] = "auto",
    save_every: str = "10m",
    engine: Engine = "duckdb",
    master: Master = None,
    reading: How = None,
    threads: Threads = None,
    seed: Seed = 0,
    artifacts: Artifacts = ARTIFACTS,
    json: Json = False,
) -> None:
    """Learn domain embeddings from visits. Updates the checkpoint only; `train campaigns` publishes.

    Args:
        visits: Files with visitor, timestamp and domain, or - for a stream on standard input.
        max_gap: The longest pause between visits that are paired, or none.
        pair_window: How many visits back a partner is drawn from. Default: 30, and 1 for a stream.
        epochs: Passes over the visits. Default: chosen from the amount of data.
        fresh: Start over, in place of carrying on from the checkpoint.
        buckets: The paper's N. Default: 2,500,000.
        rows: The paper's M. Default: 250,000.
        hashes: The paper's k. Default: 2.
        dimension: The paper's d. Default: 128.
        negatives: Negative samples per pair.
        learning_rate: At the first step; it falls from there.
        subsample: Domains with more than this share of visits are thinned; 0 keeps all.
        device: Where the kernel runs. `auto` is the CPU, since `cuda` has not been tested on a real GPU.
        save_every: How often a stream's checkpoint is written.
    """
    from bidscore_training.devices import choose_device, require_embedding_kernel
    from bidscore_training.embeddings.checkpoint import Checkpoint
    from bidscore_training.embeddings.fit import Options
    from bidscore_training.embeddings.train import DIMENSION, Trainer
    from bidscore_training.logs.workspace import workspace
    from bidscore_training.times import MICROSECONDS, duration

    gap = None if max_gap.lower() == "none" else duration(max_gap, "--max-gap")
    given = {"buckets": buckets, "rows": rows, "hashes": hashes, "dimension": dimension}
    sizes = {name: size for name, size in given.items() if size}
    stream = STANDARD_INPUT in visits
    where = choose_device(device)
    if where == "cuda":
        checkpoint = Checkpoint(Store(artifacts))
        resumes = checkpoint.exists() and not fresh
        require_embedding_kernel(checkpoint.header().dimension if resumes else dimension or DIMENSION)
    if stream and (len(visits) > 1 or engine == "spark"):
        raise BidscoreError("a stream on standard input is read alone: name no file with it, and no --engine")
    window = pair_window or (1 if stream else Options.pair_window)
    options = Options(window, epochs, negatives, learning_rate, subsample, cores(threads), seed, where, stream)
    trainer = Trainer(Store(artifacts), gap, sizes, options, fresh=fresh)
    if stream:
        outcome = trainer.from_stream(reading or Reading(), duration(save_every, "--save-every") / MICROSECONDS)
    else:
        with workspace(reading, spark_master(engine, master)) as space:
            outcome = trainer.from_files(space, visits)
    if json:
        print_json(outcome)
    elif not outcome.pairs:
        print("Nothing new to learn from: the checkpoint is unchanged. --fresh starts over.")
    else:
        print(f"Learnt {outcome.domains:,} domains from {outcome.pairs:,} pairs in {outcome.epochs} passes.")
        print(f"Loss {outcome.loss:.3f} (guessing: {outcome.chance_loss:.3f}), {outcome.pairs_per_second:,} pairs/s.")


@app.command
def campaigns(
    *,
    impressions: Files = None,
    goal: Goal = None,
    examples: Files = None,
    negative_rate: NegativeRate = None,
    visits: Files = None,
    conversions: Files = None,
    window: str | None = None,
    exclude: Exclude = None,
    seeds: Files = None,
    descriptions: Descriptions = None,
    domains: SeedDomains = None,
    text_model: TextModel = None,
    head: Literal["full", "embedding", "one-hot"] = "full",
    names: Annotated[bool | None, Parameter(negative="--no-names")] = None,
    engine: Engine = "duckdb",
    master: Master = None,
    reading: How = None,
    threads: Threads = None,
    no_publish: NoPublish = False,
    force: Force = False,
    strict: Strict = False,
    artifacts: Artifacts = ARTIFACTS,
    json: Json = False,
) -> None:
    """Fit one head per campaign and publish them. Campaigns that are absent from the files are kept.

    Args:
        impressions: Files with campaign, domain and clicked or converted; or a report with counts of them.
        examples: Files with campaign, domain and converted.
        visits: Files with visitor, timestamp and domain, to be labelled from --conversions.
        conversions: Files with visitor, timestamp and campaign.
        window: How long after a visit a conversion counts. Default: 7d.
        exclude: A brand's own domain, with its subdomains: DOMAIN, or CAMPAIGN=DOMAIN.
        seeds: Files with campaign, and brief or domain. They may come alone, or with outcomes of one kind.
        head: `embedding` is the paper's head and `one-hot` its baseline; `full` has both parts.
        names: Use what a domain's spelling says, for all campaigns. Default: as before, else on.
    """
    from bidscore_training.campaigns.sources import Sources
    from bidscore_training.campaigns.train import Options, train_campaigns
    from bidscore_training.gate import require_none_held
    from bidscore_training.logs.workspace import workspace
    from bidscore_training.seeds.given import read_seeds, seed_request

    outcomes = (impressions, goal, examples, negative_rate, visits, conversions, window, exclude)
    sources = Sources(*outcomes) if any(outcomes) or not seeds else None
    if (impressions or seeds) and head != "full":
        raise BidscoreError(f"--head {head} is for audience campaigns, and does not go with --impressions or --seeds")
    if (descriptions or domains) and not seeds:
        raise BidscoreError("--descriptions and --domains go with --seeds")
    options = Options(head, names, cores(threads), not no_publish, force)
    with workspace(reading, spark_master(engine, master), Store(artifacts)) as space:
        request = seed_request(space, read_seeds(space, seeds), descriptions, domains, text_model) if seeds else None
        outcome = train_campaigns(Store(artifacts), sources.read(space) if sources else (), options, request)
    if json:
        print_json(outcome)
    else:
        _show_campaigns(outcome)
    if strict:
        require_none_held(outcome.held)


def _show_campaigns(outcome: "Outcome") -> None:
    rows = [
        (
            each.name,
            each.goal or each.kind,
            each.positives,
            each.base_rate,
            each.auc,
            "{:.2f} to {:.2f}".format(*each.auc_interval) if each.auc_interval else None,
            each.verdict,
            ", ".join(outcome.context.get(each.name, ())),
        )
        for each in outcome.campaigns
    ]
    headings = ("campaign", "of", "positives", "base rate", "validation AUC", "95% interval", "verdict", "context")
    print_table(headings, rows)
    for each in outcome.campaigns:
        if each.verdict != "good" and each.kind != SEEDED:
            print(printable(f"{each.name}: {each.verdict_text}"))
    if any(each.kind == SEEDED for each in outcome.campaigns):
        print("The scores of seeded campaigns are estimates, until there are enough outcomes to confirm them.")
    for name, result in outcome.seeds.items():
        for brief, keys in result.matches.items():
            print(printable(f"{name}: {brief!r} was matched to {', '.join(keys[:5])}"))
    announce(outcome.version, published=outcome.published, changed=outcome.changed)


@app.command
def clickgraph(
    *events: Path,
    site: str,
    links: Path | None = None,
    page_pattern: tuple[str, ...] = (),
    variant: Literal["full", "paper"] = "full",
    miss_cost: Annotated[float | None, Parameter(validator=Number(gt=0, lte=1e6))] = None,
    task_weights: tuple[float, float, float] | None = None,
    l2: Annotated[float, Parameter(validator=Number(gte=0, lte=1))] = 1e-6,
    epochs: Count | None = None,
    device: Literal["auto", "cpu", "cuda"] = "auto",
    threads: Threads = None,
    seed: Seed = 0,
    reading: HowEvents = None,
    no_publish: NoPublish = False,
    force: Force = False,
    strict: Strict = False,
    artifacts: Artifacts = ARTIFACTS,
    json: Json = False,
) -> None:
    """Train one site's session model and publish it beside the other sites and the campaigns.

    Args:
        events: Files with session_id, page and converted, or a site's analytics.
        site: The site's name in the URL.
        links: A file with source and target. Default: the moves in the events.
        page_pattern: A template of pages, such as '/product/*', in place of the one found in the data. May be repeated.
        variant: `paper` is the paper's equations as written.
        miss_cost: How many false alarms a missed conversion is worth, for `likely`. Default: the best F1.
        task_weights: The loss weights of form fill, dwell and next page.
        l2: The penalty on the next-page weights.
        epochs: The most passes; training stops earlier when validation stops improving.
        device: Where torch runs. `auto` is the CPU, since `cuda` has not been tested on a real GPU.
    """
    from bidscore.features.templates import normalise_pattern
    from bidscore_training.clickgraph.fit import TASK_WEIGHTS, Options
    from bidscore_training.clickgraph.train import check_name, train_site
    from bidscore_training.clickgraph.views import read_views
    from bidscore_training.gate import require_none_held
    from bidscore_training.logs.workspace import workspace

    patterns = tuple(map(normalise_pattern, page_pattern))
    options = Options(variant, task_weights or TASK_WEIGHTS, l2, epochs, device, cores(threads), seed, patterns)
    check_name(site)
    with workspace(reading) as space:
        views, linked = read_views(space, events, links)
    version, trained, held = train_site(
        Store(artifacts), site, views, linked, options, miss_cost, publish=not no_publish, force=force
    )
    if json:
        result = {"version": version, "published": not (no_publish or held), "held": held, "site": trained.summary}
        print_json(result | {"threshold": trained.threshold, "validation": trained.metrics})
    else:
        print_table(("on validation sessions", site), [*trained.metrics.items(), ("threshold", trained.threshold)])
        announce(version, published=not no_publish, changed=not held)
    if strict:
        require_none_held(held)
