"""Turns the network's gradients into a step on its weights."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

from bidscore_training.clickgraph.model import ClickGraph

_WEIGHT_DECAY = 0.05
_MAX_GRADIENT_NORM = 1.0
# Adam would move a rare page's vector as far as a busy page's. This floor under the gradient's scale holds it back.
_TABLE_EPSILON = 5e-4


class Optimiser:
    """AdamW with clipped gradients, and on a large site SparseAdam for the tables of pages. `betas` are AdamW's."""

    def __init__(self, model: ClickGraph, betas: tuple[float, float]) -> None:
        sparse_tables = [table.weight for table in model.page_tables()] if model.is_sparse else []
        self._dense_parameters = _without(model.parameters(), sparse_tables)
        groups: list[dict[str, Any]]
        if model.is_full and not model.is_sparse:
            input_tables = [model.pages.weight, model.context.weight]
            groups = [
                {"params": _without(self._dense_parameters, input_tables)},
                {"params": input_tables, "eps": _TABLE_EPSILON},
            ]
        else:
            groups = [{"params": self._dense_parameters}]
        self._optimisers: list[torch.optim.Optimizer] = [
            torch.optim.AdamW(groups, betas=betas, weight_decay=_WEIGHT_DECAY, fused=True)
        ]
        if sparse_tables:
            self._optimisers.append(torch.optim.SparseAdam(sparse_tables))

    def step(self, learning_rate: float) -> None:
        """Update the model from the gradients that are on it."""
        torch.nn.utils.clip_grad_norm_(self._dense_parameters, _MAX_GRADIENT_NORM, foreach=True)
        for optimiser in self._optimisers:
            for group in optimiser.param_groups:
                group["lr"] = learning_rate
            optimiser.step()


def _without(parameters: Iterable[Tensor], excluded: Sequence[Tensor]) -> list[Tensor]:
    excluded_ids = {id(parameter) for parameter in excluded}  # `in` would compare the tensors' values
    return [parameter for parameter in parameters if id(parameter) not in excluded_ids]
