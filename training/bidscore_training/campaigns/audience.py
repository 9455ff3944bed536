"""Fits one audience campaign, and keeps only as much of the fit as held-out examples bear out."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bidscore.arrays import Flags, Floats
from bidscore_training.campaigns.context import ContextFit, fit_context
from bidscore_training.campaigns.counts import Counts, scale_classes
from bidscore_training.campaigns.groups import FOLDS, folds
from bidscore_training.campaigns.head import ALWAYS, Guess, Head, HeadKind, Validation, Weights, flat_head
from bidscore_training.campaigns.key_features import Design, KeyFeatures, NameWeights
from bidscore_training.campaigns.logistic import CrossValidated, Line, Problem, cross_validate, fit_line, own_weights
from bidscore_training.campaigns.predict import PlacedHead, finish
from bidscore_training.campaigns.validation import HeldOut, confirmed_slope, measure, shrinkage, verdict_of

_MAX_NEGATIVES_PER_POSITIVE = 60
# What is assumed of guesses from spelling, until domains that were really unseen say otherwise.
_GUESS_PRIOR = Line(shift=0.0, slope=0.7, slope_error=0.25)
_GUESS_SHIFT_ERROR = 0.5


class Fit(NamedTuple):
    """A head, and the held-out scores that validated it."""

    head: Head
    held_out: HeldOut


def fit_audience(counts: Counts, key_features: KeyFeatures, kind: HeadKind = "full") -> Fit:
    cells = counts.cells
    numbers = key_features.numbers(counts.keys)
    design = Design(np.zeros((len(numbers), 0), np.float32)) if kind == "one-hot" else key_features.design(numbers)
    scaled = scale_classes(counts, _MAX_NEGATIVES_PER_POSITIVE)
    fold = folds(cells)
    positive, negative = (
        np.bincount(cells["key"] * FOLDS + fold, weight, len(numbers) * FOLDS).reshape(-1, FOLDS)
        for weight in (scaled.positive, scaled.negative)
    )
    problem = Problem(design.matrix)
    validated = cross_validate(problem, positive, negative, own=kind != "embedding")
    held_out = HeldOut(
        cells,
        validated.held_out[cells["key"], fold] + scaled.correction,
        fold,
        counts.grouping != "rows",
        np.arange(len(cells)),
    )
    independence = counts.independent_positives / counts.positives.sum()
    figures = measure(held_out, independence)
    factor = shrinkage(confirmed_slope(held_out, scaled.correction, independence)) if figures.shows_signal else 0.0

    context = ContextFit([], np.zeros(len(cells)))
    if kind == "full" and counts.values:
        # One visitor's visits share their context, so they are one piece of evidence about it.
        evidence = counts.independent_positives / counts.converters.sum()
        base = math.log(positive.sum() / negative.sum())
        logits = base + factor * (held_out.logits - scaled.correction - base)
        context = fit_context(counts, logits, scaled.positive * evidence, scaled.negative * evidence)
        if context.terms:
            held_out = replace(held_out, logits=logits + context.held_out + scaled.correction)
            figures = measure(held_out, independence)
    penalties = {
        "dense_penalty": None if kind == "one-hot" else validated.penalties.features,
        "sparse_penalty": None if kind == "embedding" else validated.penalties.own,
    }
    validation = Validation(verdict_of(figures), counts.grouping, figures, penalties)

    head = flat_head(counts.base_rate, validation)
    if not head.is_flat:
        intercept, fitted = problem.intercept_and_weights(validated.fit)
        names = design.weights(fitted)
        guess = Guess()
        if key_features.source.encoder.names and kind != "one-hot":
            guess = _calibrated_guess(validated, key_features.guessed[numbers], intercept, positive, negative)
        head = Head(intercept, Weights(names), validation, guess)
        own = _refit_own(PlacedHead(head, numbers, key_features), validated, positive, negative)
        by_key = {} if kind == "embedding" else {ALWAYS: own * factor}
        head = replace(
            head,
            intercept=factor * (intercept + scaled.correction)
            + (1 - factor) * flat_head(counts.base_rate, validation).intercept,
            weights=Weights.of(names.times(factor) if factor else NameWeights(), by_key, context.terms),
            guess=guess._replace(shift=guess.shift * factor),
        )
    return Fit(finish(PlacedHead(head, numbers, key_features), counts), held_out)


def _calibrated_guess(
    validated: CrossValidated, guessed: Flags, intercept: float, positive: Floats, negative: Floats
) -> Guess:
    """Calibrate on held-out examples of domains that were in neither the visits nor the other folds."""
    total = positive + negative
    unseen = guessed[:, None] & (total > 0) & np.isclose(total, total.sum(axis=1, keepdims=True))
    base = math.log(positive.sum() / negative.sum())
    rises = validated.held_out[unseen] - base
    line = fit_line(rises, base, positive[unseen], negative[unseen], _GUESS_PRIOR, _GUESS_SHIFT_ERROR)
    slope = min(max(line.slope, 0.0), 1.0)
    return Guess(line.shift + (slope - 1) * (intercept - base), slope)


def _refit_own(placed: PlacedHead, validated: CrossValidated, positive: Floats, negative: Floats) -> Floats:
    """Each key's own weight, on top of the calibrated guesses."""
    shared = (placed.head.intercept + placed.name_logits(placed.numbers))[:, None]
    all_positive = positive.sum(axis=1, keepdims=True)
    total = all_positive + negative.sum(axis=1, keepdims=True)
    return own_weights(shared, validated.fit.own, 1 / validated.penalties.own, all_positive, total)[0][:, 0]
