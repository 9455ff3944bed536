"""Fits one audience campaign, and keeps only as much of the fit as held-out examples bear out."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bidscore.arrays import Floats
from bidscore_training.campaigns.context import fit_context
from bidscore_training.campaigns.counts import Counts, scale_classes
from bidscore_training.campaigns.groups import FOLDS, folds
from bidscore_training.campaigns.head import ALWAYS, Guess, Head, HeadKind, TermWeights, Validation, Weights, flat_head
from bidscore_training.campaigns.key_features import Design, KeyFeatures, NameWeights
from bidscore_training.campaigns.logistic import Line, Problem, cross_validate, fit_line, own_weights
from bidscore_training.campaigns.predict import PlacedHead, finish
from bidscore_training.campaigns.validation import HeldOut, confirmed_slope, measure, shrinkage, verdict_of
from bidscore_training.seeds.prior import Prior

_MAX_NEGATIVES_PER_POSITIVE = 60
# What is assumed of guesses from spelling, until domains that were really unseen say otherwise.
_GUESS_PRIOR = Line(shift=0.0, slope=0.7, slope_error=0.25)
_GUESS_SHIFT_ERROR = 0.5


class Fit(NamedTuple):
    """A head, and the held-out scores that validated it. `factor` is how much of the fit the head keeps."""

    head: Head
    held_out: HeldOut
    factor: float


def fit_audience(counts: Counts, key_features: KeyFeatures, kind: HeadKind = "full", prior: Prior | None = None) -> Fit:
    """Fit the inventory, then context on what that leaves, and let held-out examples give the verdict.

    The penalties pull the weights towards `prior`, or else towards 0.
    """
    inventory = _InventoryFit(counts, key_features, kind, prior)
    correction = inventory.scaled.correction
    independence = counts.independent_positives / counts.positives.sum()
    held_out = inventory.held_out(inventory.validated.held_out)
    figures = measure(held_out, independence)
    verdict = verdict_of(figures)
    if verdict == "no_signal":
        factor = 0.0
        # Among penalties that all fit noise, the search picks the luckiest, whose figures are a little too good.
        figures = measure(inventory.held_out(inventory.validated.untuned), independence)
    else:
        factor = shrinkage(confirmed_slope(held_out, correction, independence))

    terms = []
    if kind == "full" and counts.values:
        logits = inventory.base + factor * (held_out.logits - correction - inventory.base)
        # One visitor's visits share their context, so they are one piece of evidence about it.
        evidence = counts.independent_positives / counts.converters.sum()
        context = fit_context(
            counts, logits, inventory.scaled.positive * evidence, inventory.scaled.negative * evidence
        )
        with_context = replace(held_out, logits=logits + context.held_out + correction)
        if context.terms and (context_figures := measure(with_context, independence)).shows_signal:
            terms = context.terms
            held_out = with_context
            figures = context_figures
            verdict = verdict_of(figures)

    penalties = {
        "dense_penalty": None if kind == "one-hot" else inventory.validated.penalties.features,
        "sparse_penalty": None if kind == "embedding" else inventory.validated.penalties.own,
    }
    validation = Validation(verdict, counts.grouping, figures, penalties)
    head = (
        flat_head(counts.base_rate, validation) if verdict == "no_signal" else inventory.head(factor, terms, validation)
    )
    return Fit(finish(PlacedHead(head, inventory.numbers, key_features), counts), held_out, factor)


class _InventoryFit:
    """The cross-validated fit on the inventory alone. Its logits are on the scale of the scaled classes."""

    def __init__(self, counts: Counts, key_features: KeyFeatures, kind: HeadKind, prior: Prior | None) -> None:
        self._counts = counts
        self._key_features = key_features
        self._kind = kind
        self.numbers = key_features.numbers(counts.keys)
        self.scaled = scale_classes(counts, _MAX_NEGATIVES_PER_POSITIVE)
        # These two have a row for each key and a column for each fold.
        self._positive = self._by_key_and_fold(self.scaled.positive)
        self._negative = self._by_key_and_fold(self.scaled.negative)
        self.base = math.log(self._positive.sum() / self._negative.sum())
        no_features = Design(np.zeros((len(self.numbers), 0), np.float32))
        self._design = no_features if kind == "one-hot" else key_features.design(self.numbers)
        self._prior_names = prior.names if prior else NameWeights()
        self._prior_own = prior.own_of(self.numbers) if prior else 0.0
        self._problem = Problem(self._design.matrix, prior.logits(self.numbers) if prior else 0.0)
        self.validated = cross_validate(self._problem, self._positive, self._negative, own=kind != "embedding")

    def held_out(self, logits: Floats) -> HeldOut:
        """Every tally with its true logit, given each key's logit in each fold."""
        tallies = self._counts.tallies
        of_tallies = logits[tallies["key"], folds(tallies)] + self.scaled.correction
        return HeldOut(tallies, of_tallies, folds(tallies), self._counts.grouping != "rows", np.arange(len(tallies)))

    def head(self, factor: float, terms: list[TermWeights], validation: Validation) -> Head:
        """The head, with the inventory's part of the logit multiplied by `factor`."""
        intercept, fitted = self._problem.intercept_and_weights(self.validated.fit)
        names = self._design.weights(fitted).plus_dense(self._prior_names)
        guesses = self._key_features.source.encoder.names and self._kind != "one-hot"
        guess = self._calibrated_guess(intercept) if guesses else Guess()
        own = self._own_weights(Head(intercept, Weights(names), validation, guess))
        by_key = {} if self._kind == "embedding" else {ALWAYS: own * factor}
        return Head(
            intercept=self.base + factor * (intercept - self.base) + self.scaled.correction,
            weights=Weights.of(names.times(factor) if factor else NameWeights(), by_key, terms),
            validation=validation,
            guess=guess._replace(shift=guess.shift * factor),
        )

    def _by_key_and_fold(self, of_tallies: Floats) -> Floats:
        tallies = self._counts.tallies
        return np.bincount(tallies["key"] * FOLDS + folds(tallies), of_tallies, len(self.numbers) * FOLDS).reshape(
            -1, FOLDS
        )

    def _calibrated_guess(self, intercept: float) -> Guess:
        """Calibrate on held-out examples of domains that were in neither the visits nor the other folds."""
        total = self._positive + self._negative
        in_one_fold = (total > 0) & np.isclose(total, total.sum(axis=1, keepdims=True))
        unseen = self._key_features.guessed[self.numbers][:, None] & in_one_fold
        rises = self.validated.held_out[unseen] - self.base
        line = fit_line(
            rises, self.base, self._positive[unseen], self._negative[unseen], _GUESS_PRIOR, _GUESS_SHIFT_ERROR
        )
        slope = min(max(line.slope, 0.0), 1.0)
        return Guess(line.shift + (slope - 1) * (intercept - self.base), slope)

    def _own_weights(self, head: Head) -> Floats:
        """Each key's own weight, fitted again on top of the head's calibrated guesses."""
        shared = head.intercept + PlacedHead(head, self.numbers, self._key_features).name_logits(self.numbers)
        shared += self._prior_own
        positive = self._positive.sum(axis=1, keepdims=True)
        total = positive + self._negative.sum(axis=1, keepdims=True)
        own, _ = own_weights(shared[:, None], self.validated.fit.own, 1 / self.validated.penalties.own, positive, total)
        return own[:, 0] + self._prior_own
