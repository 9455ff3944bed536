"""`bidscore seed`."""

from typing import Annotated

from cyclopts import Parameter
from msgspec import to_builtins

from bidscore.cli.options import (
    ARTIFACTS,
    Artifacts,
    Count,
    Descriptions,
    Force,
    How,
    Json,
    NoPublish,
    SeedDomains,
    TextModel,
    Threads,
    cores,
)
from bidscore.console import announce, print_json, print_table, printable
from bidscore.errors import BidscoreError
from bidscore.store.versions import Store


def seed(
    campaign: str,
    /,
    *,
    brief: Annotated[list[str] | None, Parameter(json_list=False)] = None,
    domain: Annotated[list[str] | None, Parameter(consume_multiple=True)] = None,
    descriptions: Descriptions = None,
    domains: SeedDomains = None,
    text_model: TextModel = None,
    top: Count = 20,
    reading: How = None,
    threads: Threads = None,
    no_publish: NoPublish = False,
    force: Force = False,
    artifacts: Artifacts = ARTIFACTS,
    json: Json = False,
) -> None:
    """Start a campaign from a few words or domains, publish it and list its best sites. Its earlier seeds are replaced.

    Args:
        brief: What the campaign is about, such as "trail running shoes". Repeat the flag for several subjects.
        domain: Sites or apps that its customers use.
        top: How many sites to list.
    """
    from bidscore_training.campaigns.train import Options, train_campaigns
    from bidscore_training.logs.workspace import workspace
    from bidscore_training.seeds.given import seed_request, typed_seeds
    from bidscore_training.seeds.results import best_sites

    store = Store(artifacts)
    with workspace(reading, store=store) as space:
        given = typed_seeds(space.spellings.of(campaign.strip()), brief or [], domain or [])
        (name,) = given
        request = seed_request(space, given, descriptions, domains, text_model)
    outcome = train_campaigns(store, (), Options(threads=cores(threads), publish=not no_publish, force=force), request)
    if name in outcome.held:
        raise BidscoreError(f"{name} keeps its earlier scores, since {outcome.held[name]}")
    (summary,) = (each for each in outcome.campaigns if each.name == name)
    result = outcome.seeds[name]
    sites = best_sites(store, outcome.version, name, top)
    if json:
        listed = [{"domain": key, **to_builtins(score)} for key, score in sites]
        about = {"version": outcome.version, "published": outcome.published, "campaign": summary}
        print_json({**about, **to_builtins(result), "sites": listed})
        return
    for text, keys in result.matches.items():
        print(printable(f"{text!r} was matched to: {', '.join(keys)}"))
    print_table(("site", "lift", "percentile"), [(key, score.lift, score.percentile) for key, score in sites])
    print(printable(f"{name} is {summary.verdict}. {summary.verdict_text}"))
    announce(outcome.version, published=outcome.published)
