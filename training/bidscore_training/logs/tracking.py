"""Finds the rows that stand for no one person, or for one who must not be tracked."""

from dataclasses import replace

from bidscore_training.logs.headings import Cell, Headings
from bidscore_training.logs.placeholders import NO_USER
from bidscore_training.logs.schema import TRACKING_FLAGS

SHARED_ID = "its visitor id stands for no user"


def is_shared(visitor: Cell) -> str:
    """SQL for whether an id is one that stands for no user."""
    return f"regexp_matches({visitor.sql}, '{NO_USER}')"


def personal(visitor: Cell | None) -> Cell | None:
    """The same id, but empty where it stands for no user."""
    return visitor and replace(visitor, sql=f"CASE WHEN NOT {is_shared(visitor)} THEN {visitor.sql} END")


def untracked_rules(headings: Headings, *nested: Cell | None) -> dict[str, str]:
    """The rule that sets aside rows with lmt or coppa, from columns of their own or from these parts of a request."""
    flags = [flag for flag in (*map(headings.column, TRACKING_FLAGS), *nested) if flag]
    if not flags:
        return {}
    return {"lmt or coppa forbids tracking": " OR ".join(f"as_flag(lower(trim({flag.sql})))" for flag in flags)}
