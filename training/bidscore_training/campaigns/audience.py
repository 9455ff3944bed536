"""Fits one audience campaign, which estimates the chance that a visitor to a site converts within the window.

It learns from labelled visits. The model follows White et al., "Privacy-Friendly ID-Free Digital Ad Targeting using URL
Embeddings", IEEE Big Data 2020, and adds the last two parts:

    logit = intercept + name weights · the key's features + the key's own weight + weights of the context

The steps are:

1. Fit the inventory, which is all but the context, with penalties chosen by cross-validation. See `logistic`.
2. Measure the held-out scores, and shrink the fit as far as they call for. See `validation`.
3. Fit the context on what the inventory leaves unexplained, and keep it if it helps. See `context`.
4. Calibrate the guesses from spelling on domains that the fit never saw.

A campaign whose held-out scores show no signal gets a flat head.

The fit runs on scaled classes (see `counts.scale_classes`), so its logits are off by a constant. Here a "true" logit
has had that corrected, and a "scaled" one has not.
"""

import math
from dataclasses import replace
from typing import TypeVar

import numpy as np

from bidscore.arrays import Float64s, sum_by
from bidscore_training.campaigns.context import fit_context
from bidscore_training.campaigns.counts import Counts, scale_classes
from bidscore_training.campaigns.groups import FOLDS, folds_of
from bidscore_training.campaigns.head import (
    ALWAYS,
    CampaignFit,
    Guess,
    Head,
    HeadKind,
    TermWeights,
    Validation,
    Weights,
    flat_head,
)
from bidscore_training.campaigns.key_features import Design, KeyFeatures, NameWeights
from bidscore_training.campaigns.logistic import Line, Problem, fit_line, own_weights
from bidscore_training.campaigns.penalty_search import cross_validate
from bidscore_training.campaigns.predict import PlacedHead, finish
from bidscore_training.campaigns.validation import HeldOut, calibration_slope, measure, shrinkage_of, verdict_of
from bidscore_training.seeds.prior import Prior

_Logits = TypeVar("_Logits", float, Float64s)

_MAX_NEGATIVES_PER_POSITIVE = 60  # as many as `labelling` samples
# What is assumed of guesses from spelling, until domains that were really unseen say otherwise.
_GUESS_PRIOR = Line(shift=0.0, slope=0.7, slope_error=0.25)
_GUESS_SHIFT_ERROR = 0.5


def fit_audience(
    counts: Counts, key_features: KeyFeatures, kind: HeadKind = "full", prior: Prior | None = None
) -> CampaignFit:
    """Fit and validate an audience campaign, and return a head that is ready to serve.

    Args:
        kind: Which parts of the model to fit. Only "full" uses context.
        prior: The scores that the campaign's seeds give. Penalties pull the weights towards it, or else towards 0.
    """
    inventory = _InventoryFit(counts, key_features, kind, prior)
    independence = counts.independent_positives / counts.positives.sum()
    held_out = inventory.held_out(inventory.validated.held_out)
    figures = measure(held_out, independence)
    verdict = verdict_of(figures)
    if verdict == "no_signal":
        shrinkage = 0.0
        # Among penalties that all fit noise, the search picks the luckiest, whose figures are a little too good.
        figures = measure(inventory.held_out(inventory.validated.untuned), independence)
    else:
        shrinkage = shrinkage_of(calibration_slope(held_out, inventory.scaled.correction, independence))

    terms: list[TermWeights] = []
    if kind == "full" and counts.values:
        context_terms, with_context = _add_context(counts, inventory, held_out, shrinkage)
        context_figures = measure(with_context, independence) if context_terms else None
        if context_figures and context_figures.shows_signal:
            terms = context_terms
            held_out = with_context
            figures = context_figures
            verdict = verdict_of(figures)

    penalties = {
        "dense_penalty": None if kind == "one-hot" else inventory.validated.penalties.features,
        "sparse_penalty": None if kind == "embedding" else inventory.validated.penalties.own,
    }
    validation = Validation(verdict, counts.grouping, figures, penalties)
    if verdict == "no_signal":
        head = flat_head(counts.base_rate, validation)
    else:
        head = inventory.head(shrinkage, terms, validation)
    finished = finish(PlacedHead(head, inventory.numbers, key_features), counts)
    return CampaignFit(finished, held_out, shrinkage)


class _InventoryFit:
    """The cross-validated fit of the inventory alone.

    Attributes:
        numbers: The numbers of the campaign's keys.
        scaled: The tallies' weights in the fit.
        base_logit: The scaled logit of the base rate.
        validated: The fit, and its held-out logits, which are scaled.
    """

    def __init__(self, counts: Counts, key_features: KeyFeatures, kind: HeadKind, prior: Prior | None) -> None:
        self._counts = counts
        self._key_features = key_features
        self._kind = kind
        self.numbers = key_features.numbers(counts.keys)
        self.scaled = scale_classes(counts, _MAX_NEGATIVES_PER_POSITIVE)
        self._positive = self._sum_by_key_and_fold(self.scaled.positive)
        self._negative = self._sum_by_key_and_fold(self.scaled.negative)
        self.base_logit = math.log(self._positive.sum() / self._negative.sum())

        if kind == "one-hot":
            self._design = Design(np.zeros((len(self.numbers), 0), np.float32))
        else:
            self._design = key_features.design(self.numbers)
        # The prior is a fixed offset in the fit, so its weights are added to the fitted ones afterwards.
        self._prior_names = prior.names if prior else NameWeights()
        self._prior_own = prior.own_of(self.numbers) if prior else 0.0
        offset = prior.logits(self.numbers) if prior else 0.0
        self._problem = Problem(self._design.matrix, offset)
        self.validated = cross_validate(self._problem, self._positive, self._negative, own=kind != "embedding")

    def held_out(self, scaled_logits: Float64s) -> HeldOut:
        """Return every tally with its true logit, given a row of logits for each key with a column for each fold."""
        tallies = self._counts.tallies
        folds = folds_of(tallies)
        true_logits = scaled_logits[tallies["key"], folds] + self.scaled.correction
        is_grouped = self._counts.grouping != "rows"
        return HeldOut(tallies, true_logits, folds, is_grouped, sources=np.arange(len(tallies)))

    def shrunk(self, scaled_logits: _Logits, shrinkage: float) -> _Logits:
        """Multiply each logit's distance from the base rate's by `shrinkage`."""
        return self.base_logit + shrinkage * (scaled_logits - self.base_logit)

    def head(self, shrinkage: float, terms: list[TermWeights], validation: Validation) -> Head:
        """Return the head that has this fit, shrunk, and the context's `terms` as they are."""
        intercept, coefficients = self._problem.intercept_and_weights(self.validated.fit)
        names = self._design.weights(coefficients).plus_dense(self._prior_names)
        uses_spelling = self._key_features.source.encoder.names and self._kind != "one-hot"
        guess = self._calibrated_guess(intercept) if uses_spelling else Guess()
        by_key = {}
        if self._kind != "embedding":
            own = self._refit_own_weights(Head(intercept, Weights(names), validation, guess))
            by_key[ALWAYS] = own * shrinkage
        shrunk_names = names.times(shrinkage) if shrinkage else NameWeights()
        return Head(
            intercept=self.shrunk(intercept, shrinkage) + self.scaled.correction,
            weights=Weights.of(shrunk_names, by_key, terms),
            validation=validation,
            guess=guess._replace(shift=guess.shift * shrinkage),
        )

    def _sum_by_key_and_fold(self, tally_weights: Float64s) -> Float64s:
        """Return a row for each key, with a column for each fold."""
        tallies = self._counts.tallies
        flat_index = tallies["key"] * FOLDS + folds_of(tallies)
        return sum_by(flat_index, tally_weights, len(self.numbers) * FOLDS).reshape(-1, FOLDS)

    def _calibrated_guess(self, intercept: float) -> Guess:
        """Find how far spelling can be trusted, from keys that were in neither the visits nor the other folds.

        The held-out logit of such a key rests on its spelling alone, as the score of a new domain will.
        """
        total = self._positive + self._negative
        is_only_in_fold = (total > 0) & np.isclose(total, total.sum(axis=1, keepdims=True))
        is_unseen = self._key_features.guessed[self.numbers][:, None] & is_only_in_fold
        line = fit_line(
            x=self.validated.held_out[is_unseen] - self.base_logit,
            offset=self.base_logit,
            positive=self._positive[is_unseen],
            negative=self._negative[is_unseen],
            prior=_GUESS_PRIOR,
            shift_error=_GUESS_SHIFT_ERROR,
        )
        slope = min(max(line.slope, 0.0), 1.0)
        # The line acts on intercept + name logit - base logit, and a Guess acts on the name logit alone.
        shift = line.shift + (slope - 1) * (intercept - self.base_logit)
        return Guess(shift, slope)

    def _refit_own_weights(self, head: Head) -> Float64s:
        """Fit each key's own weight again, since calibrating the guesses has changed the logits beneath it."""
        name_logits = PlacedHead(head, self.numbers, self._key_features).name_logits(self.numbers)
        logits = head.intercept + name_logits + self._prior_own
        positive = self._positive.sum(axis=1, keepdims=True)
        total = positive + self._negative.sum(axis=1, keepdims=True)
        variance = 1 / self.validated.penalties.own
        own, _ = own_weights(logits[:, None], self.validated.fit.own, variance, positive, total)
        return own[:, 0] + self._prior_own


def _add_context(
    counts: Counts, inventory: _InventoryFit, held_out: HeldOut, shrinkage: float
) -> tuple[list[TermWeights], HeldOut]:
    """Fit context on top of the inventory's held-out scores. Return its terms, and the held-out scores with them."""
    scaled = inventory.scaled
    inventory_logits = inventory.shrunk(held_out.logits - scaled.correction, shrinkage)
    # One visitor's visits share their context, so they are one piece of evidence about it.
    evidence = counts.independent_positives / counts.converters.sum()
    context = fit_context(counts, inventory_logits, scaled.positive * evidence, scaled.negative * evidence)
    return context.terms, replace(held_out, logits=inventory_logits + context.held_out + scaled.correction)
