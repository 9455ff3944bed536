"""`bidscore evaluate`."""

from collections.abc import Iterable
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from cyclopts import App

from bidscore.cli.options import ARTIFACTS, Artifacts, Exclude, Files, Goal, How, HowEvents, Json, NegativeRate, Version
from bidscore.console import print_json, print_table
from bidscore.store.versions import Store

if TYPE_CHECKING:
    from bidscore_training.campaigns.evaluate import Evaluation
    from bidscore_training.campaigns.replay import BudgetResult

T = TypeVar("T")

app = App(name="evaluate", help="Measure a stored version on data that it was not trained on.")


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
    reading: How = None,
    version: Version = None,
    artifacts: Artifacts = ARTIFACTS,
    json: Json = False,
) -> None:
    """AUC, lift at 1%, log loss and calibration for each campaign. Impressions with prices also replay a budget.

    Args:
        impressions: Files with campaign, domain and clicked or converted; or a report with counts of them.
        goal: The outcome of an impression. Default: the one that the campaigns were trained for.
        examples: Files with campaign, domain and converted.
        visits: Files with visitor, timestamp and domain, to be labelled from --conversions.
        conversions: Files with visitor, timestamp and campaign.
        window: How long after a visit a conversion counts. Default: the one that the campaigns were trained with.
        exclude: A brand's own domain, with its subdomains: DOMAIN, or CAMPAIGN=DOMAIN.
    """
    from bidscore.scoring.model import Model
    from bidscore_training.campaigns.evaluate import evaluate, trained_goal
    from bidscore_training.campaigns.impressions import choose_goal, count_impressions
    from bidscore_training.campaigns.replay import replay
    from bidscore_training.campaigns.sources import Sources
    from bidscore_training.logs.workspace import workspace

    sources = Sources(impressions, goal, examples, negative_rate, visits, conversions, window, exclude)
    store = Store(artifacts)
    model = Model.open(store, version)
    replayed = None
    with workspace(reading, store=store) as space:
        if impressions:
            space.read(impressions=impressions)
            goal = choose_goal(space, goal or trained_goal(model, space))
            result = evaluate(store, model, count_impressions(space, goal, training=False))
            if space.has("impressions", "price"):
                replayed = replay(space, model.bids, goal)
        else:
            trained_window = _only(each.summary.window for each in model.manifest.campaigns())
            result = evaluate(store, model, replace(sources, window=window or trained_window).read(space))
    if json:
        print_json(asdict(result) | {"replay": replayed})
    else:
        _show(result, replayed)


def _only(values: Iterable[T | None]) -> T | None:
    """The value that all agree on, if there is one."""
    distinct = set(filter(None, values))
    return distinct.pop() if len(distinct) == 1 else None


def _show(result: "Evaluation", replayed: "list[BudgetResult] | None") -> None:
    rows: list[tuple[object, ...]] = [
        (each.campaign, each.examples, each.positives, each.auc, each.lift_at_1, each.log_loss, each.calibration)
        for each in result.campaigns
    ]
    rows.append(("mean", "", "", result.mean_auc, result.mean_lift_at_1, result.mean_log_loss, result.calibration))
    print_table(("campaign", "examples", "positives", "AUC", "lift at 1%", "log loss", "predicted / observed"), rows)
    if replayed:
        print()
        budgets = [
            (f"1/{1 / each.budget_share:.0f}", each.budget, each.outcomes, each.flat_outcomes) for each in replayed
        ]
        print_table(("share of the log's cost", "budget", "outcomes won by our bids", "by a flat bid"), budgets)


@app.command
def clickgraph(
    *events: Path,
    site: str,
    reading: HowEvents = None,
    version: Version = None,
    artifacts: Artifacts = ARTIFACTS,
    json: Json = False,
) -> None:
    """Form fill, dwell and next page for one site.

    Args:
        events: Files with session_id, page and converted, or a site's analytics.
        site: The site's name.
    """
    from bidscore.scoring.model import Model
    from bidscore_training.clickgraph.evaluate import evaluate
    from bidscore_training.clickgraph.views import read_views
    from bidscore_training.logs.workspace import workspace

    model = Model.open(Store(artifacts), version).site(site)
    with workspace(reading) as space:
        result = evaluate(model, read_views(space, events)[0])
    if json:
        print_json(result)
    else:
        print_table(("measure", site), result.items())
