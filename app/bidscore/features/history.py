"""What the session model is told about a visitor's earlier views.

`open` gives a view's features and `close` records its outcome afterwards, so a view's own outcome is never among them.
"""

from collections import defaultdict
from collections.abc import Hashable
from math import log1p

import numpy as np
from msgspec import Struct
from msgspec.structs import astuple

from bidscore.arrays import Floats, Ints

_MAX_COUNTED_SECONDS = 3600


class HistoryFeatures(Struct, gc=False):
    """One view's inputs, each scaled to about one. Counts are logarithms. Stored models depend on this order."""

    is_first_view: float
    earlier_views: float
    previous_converted: float
    previous_dwell_is_known: float
    previous_dwell: float
    earlier_conversions: float
    conversion_recency: float
    total_dwell: float
    views_of_this_page: float
    conversions_on_this_page: float
    last_dwell_on_this_page: float
    repeats_previous_page: float
    returns_to_page_before_previous: float
    share_of_distinct_pages: float
    # Sites of format 1 take only the features above.
    views_in_this_folder: float
    conversions_in_this_folder: float
    stays_in_folder: float


FEATURE_NAMES = HistoryFeatures.__struct_fields__
FORMAT_1_FEATURES = FEATURE_NAMES.index("views_in_this_folder")
# These are zero when a request gives no dwell.
DWELL_FEATURES = [number for number, name in enumerate(FEATURE_NAMES) if "dwell" in name]


class _Tally(Struct, gc=False):
    views: int = 0
    conversions: int = 0
    last_dwell: float = 0.0


class History:
    """One session. Pages and folders are any values that tell them apart."""

    def __init__(self) -> None:
        self._pages: list[Hashable] = []
        self._page_tallies: defaultdict[Hashable, _Tally] = defaultdict(_Tally)
        self._folder_tallies: defaultdict[Hashable, _Tally] = defaultdict(_Tally)
        self._page_tally = _Tally()
        self._folder_tally = _Tally()
        self._previous_converted = False
        self._previous_dwell: float | None = None
        self._conversions = 0
        self._converted_at = -1
        self._seconds = 0.0

    def open(self, page: Hashable, folder: Hashable = None) -> tuple[float, ...]:
        """Begin a view, and give its HistoryFeatures as a tuple."""
        pages = self._pages
        step = len(pages)
        distinct_pages = len(self._page_tallies)
        previous_folder_tally = self._folder_tally
        on_page = self._page_tally = self._page_tallies[page]
        in_folder = self._folder_tally = self._folder_tallies[folder]
        pages.append(page)
        features = HistoryFeatures(
            is_first_view=step == 0,
            earlier_views=log1p(step) / 2,
            previous_converted=self._previous_converted,
            previous_dwell_is_known=self._previous_dwell is not None,
            previous_dwell=self._previous_dwell or 0.0,
            earlier_conversions=log1p(self._conversions),
            conversion_recency=1 / (step - self._converted_at) if self._conversions else 0.0,
            total_dwell=log1p(self._seconds) / 5,
            views_of_this_page=log1p(on_page.views),
            conversions_on_this_page=log1p(on_page.conversions),
            last_dwell_on_this_page=on_page.last_dwell,
            repeats_previous_page=step > 0 and pages[-2] == page,
            returns_to_page_before_previous=step > 1 and pages[-3] == page,
            share_of_distinct_pages=distinct_pages / step if step else 0.0,
            views_in_this_folder=log1p(in_folder.views) / 2,
            conversions_in_this_folder=log1p(in_folder.conversions),
            stays_in_folder=in_folder is previous_folder_tally,
        )
        return astuple(features)

    def close(self, dwell_seconds: float | None, converted: bool) -> None:
        """Record how the view that is open ended."""
        if dwell_seconds is None:
            self._previous_dwell = None
        else:
            self._previous_dwell = min(log1p(dwell_seconds), 9) / 1.5 - 2
            self._seconds += min(dwell_seconds, _MAX_COUNTED_SECONDS)
        self._previous_converted = converted
        self._page_tally.last_dwell = self._previous_dwell or 0.0
        self._page_tally.views += 1
        self._folder_tally.views += 1
        if converted:
            self._page_tally.conversions += 1
            self._folder_tally.conversions += 1
            self._conversions += 1
            self._converted_at = len(self._pages) - 1


REVISIT_FEATURES = 8
_BEFORE_THE_VIEW = [FEATURE_NAMES.index(name) for name in ("views_of_this_page", "conversions_on_this_page")]
_AFTER_THE_VIEW = [FEATURE_NAMES.index(name) for name in ("previous_converted", "previous_dwell")]
REVISIT_DWELL_FEATURE = 3


def revisit_features(history: Floats, folders: Ints, earlier: Ints, now: Ints | int, link_priors: Floats) -> Floats:
    """Describe each chance to go back from the view `now` to the page of the view `earlier`, which may be `now` too.

    `history` and `folders` have a row for each view. `link_priors` is zero where no link leads back.
    """
    age = now - earlier
    is_over = age > 0
    features = np.empty((len(earlier), REVISIT_FEATURES), np.float32)
    features[:, :2] = history[earlier[:, None], _BEFORE_THE_VIEW]
    # A view's outcome is in the next view's features.
    features[:, 2:4] = history[(earlier + is_over)[:, None], _AFTER_THE_VIEW] * is_over[:, None]
    features[:, 4] = np.log1p(age)
    features[:, 5] = folders[earlier] == folders[now]
    features[:, 6] = link_priors != 0
    features[:, 7] = link_priors / 3
    return features
