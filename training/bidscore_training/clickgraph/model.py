"""The network. Equation numbers are those of Jenkins, "ClickGraph" (WWW 2019 Companion)."""

from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn

from bidscore.arrays import Floats
from bidscore.features.history import FEATURE_NAMES, REVISIT_FEATURES
from bidscore.features.page_groups import LEVELS, PAGE
from bidscore.features.session_context import ABSENT_ROW
from bidscore_training.clickgraph.rates import RATE_FEATURES

Variant = Literal["full", "paper"]
State = tuple[Tensor, Tensor]


class Sizes(NamedTuple):
    embedding: int
    hidden: int
    gamma: int  # the form head's summary, in eq. 4


SIZES = {
    "full": Sizes(embedding=32, hidden=64, gamma=8),
    "paper": Sizes(embedding=64, hidden=128, gamma=32),
}

_HEAD_LAYER = 96
_REVISIT_LAYER = 16
_MAX_REVISIT_AGE = 12  # older views share one vector
_SPARSE_FROM = 20_000  # rows, past which a step should touch only those that it used
_DENSE_PRODUCT_UP_TO = 40  # a matrix product may compute this many scores for each one needed, and still win


class Packing(NamedTuple):
    """How the views of many sessions go through the LSTM."""

    session: Tensor  # each view's
    blocks: list[Tensor]  # [step, session]: the views of sessions of like length, padded
    places: Tensor  # each view's place in the blocks, flattened and laid end to end


class ViewInputs(NamedTuple):
    """Without `packing`, the views are one session's, and only the last is predicted."""

    rows: Tensor  # [view, level]
    rates: Tensor  # [view, level, rate]
    history: Tensor  # [view, feature]
    context: Tensor  # [session, field]
    packing: Packing | None = None


class OutcomeInputs(NamedTuple):
    """The outcomes of the asked views, end to end, and those among them that go back to a page of the session.

    When one view is asked about, there is no `owner` or `row_of`, and `rows` has a row for each outcome.
    """

    owner: Tensor | None  # each outcome's view
    rows: Tensor  # the distinct embedding rows of the outcomes
    row_of: Tensor | None  # each outcome's place in `rows`
    priors: Tensor
    revisited: Tensor
    revisit_ages: Tensor
    revisit_features: Tensor


class Outputs(NamedTuple):
    form_logit: Tensor
    dwell: Tensor  # standardised
    outcome_logits: Tensor
    page_weights: Tensor  # the rows of W_page that were used
    state: State | None  # of one session


class ClickGraph(nn.Module):
    """An LSTM over a session's pages with three chained heads. docs/architecture.md lists what `full` adds."""

    feature_means: Tensor

    def __init__(self, rows: int, context_rows: int, dwell: Floats, variant: Variant) -> None:
        """`dwell` holds the known training values, in seconds."""
        super().__init__()
        self.full = variant == "full"
        self.sizes = sizes = SIZES[variant]
        self.sparse = rows > _SPARSE_FROM
        values = torch.from_numpy(dwell).log1p() if self.full else torch.from_numpy(dwell)
        self.dwell_mean = float(values.mean()) if len(values) else 0.0
        self.dwell_scale = max(float(values.std()), 1e-3) if len(values) > 1 else 1.0

        inputs = sizes.embedding
        summary = sizes.hidden
        query = sizes.gamma + 1
        if self.full:
            self.register_buffer("feature_means", torch.zeros(len(LEVELS) * RATE_FEATURES + len(FEATURE_NAMES)))
            inputs += len(self.feature_means)
            summary = _HEAD_LAYER
            query = sizes.embedding
            self.context = nn.Embedding(context_rows, sizes.embedding, padding_idx=ABSENT_ROW)
            nn.init.zeros_(self.context.weight)
            self.head_layer = nn.Linear(sizes.hidden + inputs, summary)
            self.query = nn.Linear(sizes.gamma + 1 + summary, query + _REVISIT_LAYER)
            self.revisit_ages = nn.Embedding(_MAX_REVISIT_AGE + 1, _REVISIT_LAYER)
            self.revisit_layer = nn.Linear(REVISIT_FEATURES, _REVISIT_LAYER)
        self.pages = nn.Embedding(rows, sizes.embedding, sparse=self.sparse)
        self.lstm = nn.LSTM(inputs, sizes.hidden)
        self.form = nn.Linear(summary, 1)
        self.omega = nn.Linear(2, sizes.gamma, bias=False)
        self.duration = nn.Linear(sizes.gamma + summary, 1)
        self.page_weights = nn.Embedding(rows, query + 1, sparse=self.sparse)  # a page's row of W_page, then its bias
        for table in self.tables():
            nn.init.normal_(table.weight, std=0.05)

    def tables(self) -> list[nn.Embedding]:
        return [self.pages, self.page_weights]

    def centre_features(self, sample: ViewInputs) -> None:
        """A large constant in an input makes every step of training overshoot."""
        if self.full:
            self.feature_means.copy_(_features(sample).mean(0))

    def keep_context_rows(self, rows: list[int]) -> None:
        if self.full:
            self.context = nn.Embedding.from_pretrained(self.context.weight[rows].detach())

    def embed(self, rows: Tensor) -> Tensor:
        """Eq. 1. The last axis of `rows` has the LEVELS."""
        return self.pages(rows).sum(-2) if self.full else self.pages(rows[..., PAGE])

    def forward(self, views: ViewInputs, outcomes: OutcomeInputs, state: State | None = None) -> Outputs:
        inputs = self.embed(views.rows)
        if self.full:
            context = self.context(views.context).sum(1)
            if views.packing:
                context = context.index_select(0, views.packing.session)
            inputs = torch.cat([inputs + context, _features(views) - self.feature_means], dim=1)
        if views.packing:
            blocks = [
                self.lstm(inputs.index_select(0, block.ravel()).unflatten(0, block.shape))[0]
                for block in views.packing.blocks
            ]
            summary = torch.cat([block.flatten(0, 1) for block in blocks]).index_select(0, views.packing.places)
        else:
            hidden, state = self.lstm(inputs[:, None], state)
            summary = hidden[-1]
            inputs = inputs[-1:]
        if self.full:
            summary = self.head_layer(torch.cat([summary, inputs], 1)).relu()
        form_logit = self.form(summary)  # eq. 3
        gamma = self.omega(torch.cat([-form_logit, form_logit], 1).sigmoid())  # eq. 4
        dwell = self.duration(torch.cat([gamma, summary], 1))  # eq. 5 and 7
        query = torch.cat([gamma, dwell], 1)  # eq. 8
        logits = outcomes.priors
        if self.full:
            queries = self.query(torch.cat([query, summary], 1))
            query, revisit_query = queries.split([self.sizes.embedding, _REVISIT_LAYER], 1)
            logits = logits.scatter_add(0, outcomes.revisited, self._revisit_bonus(revisit_query, outcomes))
        weights = self.page_weights(outcomes.rows)
        query = torch.cat([query, torch.ones_like(dwell)], 1)
        logits = logits + _products(query, weights, outcomes)  # eq. 9
        return Outputs(form_logit[:, 0], dwell[:, 0], logits, weights[:, :-1], state)

    def standardise(self, seconds: Tensor) -> Tensor:
        return ((seconds.log1p() if self.full else seconds) - self.dwell_mean) / self.dwell_scale

    def seconds(self, dwell: Tensor) -> Tensor:
        values = dwell * self.dwell_scale + self.dwell_mean
        return values.exp() - 1 if self.full else values

    def _revisit_bonus(self, query: Tensor, outcomes: OutcomeInputs) -> Tensor:
        ages = self.revisit_ages(outcomes.revisit_ages.clamp(max=_MAX_REVISIT_AGE))
        keys = (ages + self.revisit_layer(outcomes.revisit_features)).tanh()
        if outcomes.owner is not None:
            query = query.index_select(0, outcomes.owner[outcomes.revisited])
        return (query * keys).sum(1)


def log_softmax(logits: Tensor, owner: Tensor, views: int) -> Tensor:
    """Eq. 10: over each view's own outcomes."""
    highest = logits.new_zeros(views).scatter_reduce(0, owner, logits.detach(), "amax", include_self=False)
    shifted = logits - highest.gather(0, owner)
    totals = logits.new_zeros(views).scatter_add(0, owner, shifted.clamp(min=-80).exp())
    return shifted - totals.log().gather(0, owner)


def _features(views: ViewInputs) -> Tensor:
    return torch.cat([views.rates.flatten(1), views.history], dim=1)


def _products(query: Tensor, weights: Tensor, outcomes: OutcomeInputs) -> Tensor:
    """Each outcome's weights times its view's query."""
    if outcomes.owner is None or outcomes.row_of is None:
        return (weights * query).sum(1)
    if query.shape[0] * weights.shape[0] <= _DENSE_PRODUCT_UP_TO * outcomes.owner.shape[0]:
        return (query @ weights.T).flatten().gather(0, outcomes.owner * weights.shape[0] + outcomes.row_of)
    return (query.index_select(0, outcomes.owner) * weights.index_select(0, outcomes.row_of)).sum(1)
