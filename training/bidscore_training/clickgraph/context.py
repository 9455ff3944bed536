"""The values of the sessions' context that a site learns, and each session's rows among them."""

from collections.abc import Mapping, Sequence

import numpy as np

from bidscore.arrays import Ints
from bidscore.features.fields import SESSION_FIELDS
from bidscore.features.session_context import ABSENT_ROW, ContextRows
from bidscore.features.templates import looks_private
from bidscore_training.clickgraph.grouping import people_counts
from bidscore_training.clickgraph.views import Views

_MIN_PEOPLE = 20
_MAX_VALUES = 200  # of one field


def common_values(views: Views) -> dict[str, list[str]]:
    """By field, the values that enough people have."""
    learnt = {}
    for name, values in views.context.items():
        distinct, value = np.unique(values, return_inverse=True)
        people = people_counts(value, views.session_people, len(distinct))
        commonest = distinct[np.argsort(-people, kind="stable")][: np.count_nonzero(people >= _MIN_PEOPLE)]
        if kept := [each for each in commonest.tolist() if each and not looks_private(each)][:_MAX_VALUES]:
            learnt[name] = kept
    return learnt


def session_rows(views: Views, rows: ContextRows) -> Ints:
    """[session, field], in the order of SESSION_FIELDS."""
    table = np.full((views.session_count, len(SESSION_FIELDS)), ABSENT_ROW)
    for column, field in enumerate(SESSION_FIELDS):
        if field.name in views.context:
            table[:, column] = [rows.row(field.name, value) for value in views.context[field.name].tolist()]
    return table


def kept_rows(learnt: Mapping[str, Sequence[str]], kept: Mapping[str, Sequence[str]]) -> list[int]:
    """For each row of the `kept` values, its row among the `learnt` ones."""
    trained = ContextRows(learnt)
    return [ABSENT_ROW, *(trained.row(name, value) for name in sorted(kept) for value in kept[name])]
