"""From lifts to bid factors, and what the factors do to the mean bid."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import brentq

from bidscore.errors import BidscoreError
from bidscore_training.bidlists.platforms import Line

_MAX_SCALE = 1000.0


@dataclass(frozen=True)
class Bounds:
    floor: float
    cap: float

    def factor(self, lift: float) -> float:
        return min(max(round(lift, 3), self.floor), self.cap)


def mean_factor(lines: Sequence[Line], training_shares: Mapping[str, float]) -> float:
    """The mean over the training traffic, in which unlisted inventory has a factor of 1."""
    return 1 + sum((line.factor - 1) * training_shares.get(line.key, 0) for line in lines)


def normalised(lines: Sequence[Line], training_shares: Mapping[str, float], bounds: Bounds) -> list[Line]:
    """Multiply every lift by the one number at which the factors, still within their bounds, average 1."""
    open_lines = [line for line in lines if not line.blocked]
    lifts = np.array([line.score.lift for line in open_lines])
    shares = np.array([training_shares.get(line.key, 0) for line in open_lines])

    def excess(scale: float) -> float:
        return float((np.clip(lifts * scale, bounds.floor, bounds.cap) - 1) @ shares)

    if not excess(1 / _MAX_SCALE) < 0 < excess(_MAX_SCALE):
        raise BidscoreError(
            "--normalise needs a --floor under 1, a --cap over 1, and domains from the training traffic"
        )
    scale = brentq(excess, 1 / _MAX_SCALE, _MAX_SCALE)
    return [line if line.blocked else replace(line, factor=bounds.factor(line.score.lift * scale)) for line in lines]
