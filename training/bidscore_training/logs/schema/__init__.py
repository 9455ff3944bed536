"""What the tables hold: `types` reads one cell, `columns` names the usual headings, and `tables` lists the columns."""

from bidscore_training.logs.schema.types import CAMPAIGN

__all__ = ["CAMPAIGN"]
