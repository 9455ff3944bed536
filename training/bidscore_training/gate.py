"""The checks that keep a retraining on broken data from replacing a sound campaign or site."""

from bidscore.answers import Summary
from bidscore.errors import HeldError

_MAX_CHANGE = 3
_MIN_AUC_FALL = 0.05


def volume_or_rate_change(earlier: Summary, base_rate: float, positives: int) -> str | None:
    """A base rate that is three times or a third of what it was, or under a third of the positives."""
    if not earlier.base_rate / _MAX_CHANGE < base_rate < earlier.base_rate * _MAX_CHANGE:
        return f"its base rate went from {earlier.base_rate:.3g} to {base_rate:.3g}"
    if positives * _MAX_CHANGE < earlier.positives:
        return f"its positives fell from {earlier.positives:,} to {positives:,}"
    return None


def auc_collapse(before: float | None, after: float | None) -> str | None:
    """An AUC that lost half of its lead over chance."""
    if before is not None and after is not None and before - after > max((before - 0.5) / 2, _MIN_AUC_FALL):
        return f"its validation AUC fell from {before:.3f} to {after:.3f}"
    return None


def held_back(name: str, reason: str) -> str:
    return f"Warning: {name} is held back, because {reason}. Check the logs, or pass --force."


def require_none_held(held: dict[str, str]) -> None:
    """For --strict."""
    if held:
        raise HeldError(f"--strict: {len(held):,} held back: {', '.join(list(held)[:10])}")
