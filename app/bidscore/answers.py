"""What a score and a prediction hold. The OpenAPI schemas are generated from these types."""

from typing import Literal

from msgspec import Struct

Basis = Literal["embedding", "examples", "parent", "name", "none"]
Verdict = Literal["good", "weak", "no_signal", "unproven"]
SEEDED = "seeded"  # the kind of a campaign that has too few outcomes to be judged on them


class Inventory(Struct, gc=False):
    """`key` is the normalised inventory, `matched` the learnt key that was used, `source` the field that was read."""

    key: str | None
    matched: str | None
    basis: Basis
    source: str | None


class Score(Struct, omit_defaults=True, gc=False):
    """The chance of the campaign's outcome, that over the base rate, and its mid-rank in training traffic.

    `cpm` is the bid that the campaign's rules give, per thousand impressions. A score is `estimated` when its
    campaign has only seeds. `parts` needs explain=true, and sums to the logit of the probability. `deals` and
    `segments` are those of every tier that the score reaches.
    """

    campaign: str
    probability: float
    lift: float
    percentile: float
    cpm: float | None = None
    estimated: bool = False
    parts: dict[str, float] | None = None
    deals: list[str] = []
    segments: list[str] = []


class ImpScores(Struct, gc=False):
    """The scores of one of a request's impressions."""

    id: str
    scores: list[Score]


class BidAnswer(Struct, omit_defaults=True, gc=False):
    """Scores come highest lift first, ties by name. `scores` are the first impression's; `imps` needs per_imp=true."""

    id: str
    model: str
    inventory: Inventory
    scores: list[Score]
    unknown_campaigns: list[str] = []
    imps: list[ImpScores] = []
    ignored_parameters: list[str] = []


class Fault(Struct):
    code: str
    message: str


class ErrorAnswer(Struct):
    error: Fault


class Page(Struct):
    """The normalised current page. One that is not `known` is scored by its template or its folder."""

    key: str
    known: bool


class FormFill(Struct):
    probability: float
    likely: bool


class NextPage(Struct):
    page: str
    probability: float


class Step(Struct):
    """A view on the likeliest path; `reach_probability` is the chance of following the path this far."""

    step: int
    page: str
    reach_probability: float
    form_fill_probability: float
    dwell_seconds: float | None


class Prediction(Struct):
    """About the last view. Dwell is a median, and null for a site that was trained without times."""

    model: str
    site: str
    page: Page
    form_fill: FormFill
    dwell_seconds: float | None
    exit_probability: float
    next_pages: list[NextPage]
    forecast: list[Step]


class Summary(Struct, frozen=True):
    """A campaign or a site. `auc` is from validation data; times are ISO 8601 in UTC."""

    name: str
    base_rate: float
    positives: int
    auc: float | None
    trained_at: str
    data_through: str | None


class CampaignSummary(Summary, frozen=True):
    """`kind` is seeded, audience or impression, and an impression campaign's `goal` is click or conversion.

    `auc_interval` is the 95% interval of `auc`, and `verdict_text` says what the verdict means for this campaign.
    """

    window: str | None
    kind: str = "audience"
    goal: str | None = None
    auc_interval: tuple[float, float] | None = None
    # These defaults describe a campaign in a version of format 1.
    verdict: Verdict = "unproven"
    verdict_text: str = "An earlier release validated it, too hopefully. The next `train campaigns` checks it again."


class Campaigns(Struct):
    model: str
    campaigns: list[CampaignSummary]


class Sites(Struct):
    model: str
    sites: list[Summary]


class ModelInfo(Struct):
    """`engine` scores the bids: compiled or onnxruntime. `engine_note` says why it is not the compiled one."""

    version: str
    format_version: int
    provider: str | None
    engine: str = "onnxruntime"
    engine_note: str | None = None
