"""Logistic regression on features of a domain, plus one weight for each domain, with cross-validated penalties.

    logit = intercept + features · weights + the domain's own weight

Examples collapse to counts per domain. Each own weight is then a problem in one dimension, which is solved exactly, so
Newton's method has only the other weights to find. Arrays have one column for each fit, and all fits move together.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numba import njit
from scipy import sparse
from scipy.linalg import cho_solve, cholesky
from scipy.special import expit

from bidscore.arrays import Floats

FEATURE_PENALTIES = tuple(1000 / 3**step for step in range(10))
OWN_PENALTIES = (30.0, 10.0, 4.0, 2.0, 1.0, 0.5, 0.25, 0.1)
SEARCH_TOLERANCE = 0.5  # in log likelihood
_FINAL_TOLERANCE = 1e-3
_MAX_NEWTON_STEPS = 50
_STEPS_PER_HESSIAN = 3
_MAX_CONJUGATE_STEPS = 12
_MIN_STEP_SIZE = 1e-4
_WORTH_A_WEAKER_PENALTY = 2.0  # in log likelihood; later traffic differs, which favours the stronger


class Penalties(NamedTuple):
    """An infinite `own` penalty means that domains have no weights of their own."""

    features: float
    own: float


@dataclass(frozen=True)
class Fits:
    """`weights` has the intercept as its last row. `shared` is each domain's logit without its `own` weight."""

    weights: Floats
    shared: Floats
    own: Floats

    @property
    def logits(self) -> Floats:
        return self.shared + self.own


class Problem:
    """`features` has a row for each domain, as a dense array or a sparse matrix. `offset` is added to every logit."""

    def __init__(self, features: Any, offset: Floats | float = 0.0) -> None:
        self._offset = np.reshape(offset, (-1, 1))
        ones = np.ones((features.shape[0], 1), np.float32)
        self._is_sparse = sparse.issparse(features)
        if self._is_sparse:
            self._centre = np.zeros(features.shape[1])
            self._x = sparse.hstack([features, sparse.csr_array(ones)], format="csr")
        else:
            self._centre = features.mean(axis=0)
            self._x = np.hstack([features - self._centre, ones]).astype(np.float32, copy=False)

    def start(self, positive: Floats, negative: Floats) -> Fits:
        """Fits that know only the base rate."""
        weights = np.zeros((self._x.shape[1], positive.shape[1]))
        weights[-1] = np.log((positive.sum(axis=0) + 0.1) / (negative.sum(axis=0) + 0.1)) - self._offset.mean()
        return Fits(weights, self._times(weights) + self._offset, np.zeros(positive.shape))

    def intercept_and_weights(self, fits: Fits) -> tuple[float, Floats]:
        """The first fit, on the features as they were given."""
        weights = fits.weights[:-1, 0]
        return float(fits.weights[-1, 0] - self._centre @ weights), weights

    def solve(self, fits: Fits, positive: Floats, negative: Floats, penalties: Penalties, tolerance: float) -> Fits:
        """Damped Newton steps from `fits`, until one promises to gain less than `tolerance`."""
        total = positive + negative
        ridge = np.append(np.full(len(fits.weights) - 1, penalties.features), 1e-6)[:, None]
        variance = 1 / penalties.own

        def moved(weights: Floats, shared: Floats, start: Floats) -> tuple[Fits, Floats]:
            own, cost = own_weights(shared, start, variance, positive, total)
            return Fits(weights, shared, own), cost + (ridge * weights**2).sum(axis=0) / 2

        fits, cost = moved(fits.weights, fits.shared, fits.own)
        for number in range(_MAX_NEWTON_STEPS):
            probability = expit(fits.logits)
            gradient = self._x.T @ (positive - total * probability).astype(np.float32) - ridge * fits.weights
            if self._is_sparse or number % _STEPS_PER_HESSIAN == 0:
                information = total * probability * (1 - probability)
                # An own weight takes up part of any move, which flattens the curve for the others.
                direction = self._inverse_hessian(information / (1 + information * variance), ridge)
            step = direction(gradient)
            change = self._times(step)
            size = np.ones(len(cost))
            while True:
                trial, trial_cost = moved(fits.weights + size * step, fits.shared + size * change, fits.own)
                worse = (trial_cost > cost + 1e-6 * np.abs(cost)) & (size > _MIN_STEP_SIZE)
                if not worse.any():
                    break
                size[worse] /= 2
            fits, cost = trial, trial_cost
            if (size * (gradient * step).sum(axis=0)).mean() < tolerance:
                break
        return fits

    def _inverse_hessian(self, curvature: Floats, ridge: Floats) -> Callable[[Floats], Floats]:
        if self._is_sparse:
            return lambda gradient: _conjugate_gradients(self._x, curvature, ridge, gradient)
        # The fits have most of their data in common, so one Hessian serves them all.
        scaled = self._x * np.sqrt(curvature.mean(axis=1, keepdims=True)).astype(np.float32)
        hessian = scaled.T @ scaled + np.diag(ridge[:, 0])
        # The product is in single precision, whose rounding can exceed a weak penalty on a very large campaign.
        factor = cholesky(hessian + np.diag(hessian.diagonal() * 1e-5), lower=True, check_finite=False)
        return lambda gradient: cho_solve((factor, True), gradient, check_finite=False)

    def _times(self, weights: Floats) -> Floats:
        return (self._x @ weights.astype(np.float32)).astype(np.float64)


@dataclass(frozen=True)
class CrossValidated:
    """
    Attributes:
        fit: On all the examples.
        held_out: Each domain's logit in the fit that lacked each fold.
        untuned: The same at the penalties that the search started from, which no held-out example had a say in.
    """

    fit: Fits
    penalties: Penalties
    held_out: Floats
    untuned: Floats


def cross_validate(problem: Problem, positive: Floats, negative: Floats, *, own: bool = True) -> CrossValidated:
    """Walk downhill in held-out loss along each penalty in turn, until neither moves. Each column is a fold."""
    all_positive = positive.sum(axis=1, keepdims=True)
    all_negative = negative.sum(axis=1, keepdims=True)
    training = np.maximum(all_positive - positive, 0), np.maximum(all_negative - negative, 0)
    fits = problem.start(*training)
    grid = FEATURE_PENALTIES if len(fits.weights) > 1 else (1.0,), OWN_PENALTIES if own else (math.inf,)

    def validated(start: Fits, place: tuple[int, int]) -> tuple[Fits, float]:
        solved = problem.solve(start, *training, Penalties(grid[0][place[0]], grid[1][place[1]]), SEARCH_TOLERANCE)
        return solved, log_loss(solved.logits, positive, negative)

    best = len(grid[0]) // 2, len(grid[1]) // 2
    fits, loss = validated(fits, best)
    untuned = fits.logits
    tried = {best}
    earlier = None
    while best != earlier:
        earlier = best
        for step in ((1, 0), (-1, 0), (0, 1), (0, -1)):
            while (near := (best[0] + step[0], best[1] + step[1])) not in tried:
                tried.add(near)
                if not (0 <= near[0] < len(grid[0]) and 0 <= near[1] < len(grid[1])):
                    break
                near_fits, near_loss = validated(fits, near)
                if near_loss < loss - (_WORTH_A_WEAKER_PENALTY if sum(step) > 0 else 0):
                    best, fits, loss = near, near_fits, near_loss
    penalties = Penalties(grid[0][best[0]], grid[1][best[1]])
    mean = replace(fits, **{name: each.mean(axis=1, keepdims=True) for name, each in vars(fits).items()})
    return CrossValidated(
        problem.solve(mean, all_positive, all_negative, penalties, _FINAL_TOLERANCE), penalties, fits.logits, untuned
    )


def log_loss(logits: Floats, positive: Floats, negative: Floats) -> float:
    return float(((positive + negative) * np.log1p(np.exp(np.minimum(logits, 50))) - positive * logits).sum())


class Line(NamedTuple):
    shift: float
    slope: float
    slope_error: float


def fit_line(
    x: Floats, offset: Floats | float, positive: Floats, negative: Floats, prior: Line, shift_error: float
) -> Line:
    """Fit logit = offset + shift + slope · x, with normal priors around `prior`."""
    design = np.column_stack([np.ones(len(x)), x])
    mean = np.array([prior.shift, prior.slope])
    precision = np.diag([shift_error**-2, prior.slope_error**-2])
    total = positive + negative
    line = np.array([prior.shift, 0.0])
    for _ in range(_MAX_NEWTON_STEPS):
        probability = expit(offset + design @ line)
        covariance = np.linalg.inv(design.T * (total * probability * (1 - probability)) @ design + precision)
        step = covariance @ (design.T @ (positive - total * probability) - precision @ (line - mean))
        line += step / max(2 * np.abs(step).max(), 1)
        if np.abs(step).max() < 1e-2:
            break
    return Line(float(line[0]), float(line[1]), math.sqrt(covariance[1, 1]))


def _conjugate_gradients(x: Any, curvature: Floats, ridge: Floats, gradient: Floats) -> Floats:
    """Solve (xᵀ · diag(curvature) · x + diag(ridge)) · step = gradient for each column, scaled by the diagonal."""
    curvature, ridge, residual = (each.astype(np.float32) for each in (curvature, ridge, gradient))
    scale = 1 / ((x * x).T @ curvature + ridge)
    step = np.zeros_like(residual)
    direction = residual * scale
    size = first_size = np.einsum("ij,ij->j", residual, direction)
    for _ in range(_MAX_CONJUGATE_STEPS):
        product = x.T @ (curvature * (x @ direction)) + ridge * direction
        length = size / np.maximum(np.einsum("ij,ij->j", direction, product), 1e-30)
        step += length * direction
        residual -= length * product
        scaled = residual * scale
        size, earlier_size = np.einsum("ij,ij->j", residual, scaled), size
        if (size <= 0.01 * first_size).all():
            break
        direction = scaled + size / np.maximum(earlier_size, 1e-30) * direction
    return step.astype(np.float64)


@njit(cache=True, nogil=True, error_model="numpy")
def _own_weight(shared: float, variance: float, positive: float, total: float, start: float) -> float:
    """The most likely u, for u ~ N(0, variance) and `positive` successes in `total` at logit shared + u."""
    low = variance * (positive - total)
    high = variance * positive
    u = min(max(start, low), high)
    for _ in range(100):
        p = 1 / (1 + math.exp(-shared - u))
        slope = variance * (positive - total * p) - u
        step = slope / (1 + variance * total * p * (1 - p))
        if abs(step) < 1e-2:
            return u + step
        if slope > 0:
            low = u
        else:
            high = u
        u += min(max(step, -2.0), 2.0)
        if not low <= u <= high:
            u = (low + high) / 2
    return u


@njit(cache=True, nogil=True, error_model="numpy")
def own_weights(
    shared: Floats, start: Floats, variance: float, positive: Floats, total: Floats
) -> tuple[Floats, Floats]:
    """Each domain's best own weight in each fit, and each fit's loss with their penalty."""
    own = np.zeros(shared.shape)
    cost = np.zeros(shared.shape[1])
    for row in range(shared.shape[0]):
        for fit in range(shared.shape[1]):
            if total[row, fit] < 1e-9:
                continue
            if variance:
                u = _own_weight(shared[row, fit], variance, positive[row, fit], total[row, fit], start[row, fit])
                own[row, fit] = u
                cost[fit] += u * u / (2 * variance)
            z = shared[row, fit] + own[row, fit]
            cost[fit] += total[row, fit] * (max(z, 0.0) + math.log(1 + math.exp(-abs(z)))) - positive[row, fit] * z
    return own, cost
