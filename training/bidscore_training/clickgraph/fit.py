"""Trains the network, and stops early on the validation sessions."""

import copy
import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch

from bidscore.arrays import Ints
from bidscore.errors import BidscoreError
from bidscore_training.clickgraph.assess import assess, view_losses
from bidscore_training.clickgraph.batches import Sessions
from bidscore_training.clickgraph.gradients import move_towards, with_gradients
from bidscore_training.clickgraph.model import ClickGraph, Variant
from bidscore_training.progress import progress


class _Schedule(NamedTuple):
    epochs: int
    learning_rate: float
    betas: tuple[float, float]


TASK_WEIGHTS = (1.0, 0.05, 0.1)
_SCHEDULES = {"full": _Schedule(7, 6e-3, (0.8, 0.99)), "paper": _Schedule(8, 1e-2, (0.9, 0.999))}
_WEIGHT_DECAY = 0.05
_VIEWS_PER_STEP = 1024
# Adam would move a rare page's vector as far as a busy page's. This floor under the gradient's scale holds it back.
_TABLE_EPSILON = 5e-4
_MAX_EPOCHS = 60
_MIN_STEPS = 600
_SAMPLE_VIEWS = 10_000
_PATIENCE = 3
_AVERAGE_EVERY = 4  # steps


@dataclass(frozen=True)
class Options:
    """The flags of `train clickgraph` that shape the model."""

    variant: Variant = "full"
    task_weights: tuple[float, float, float] = TASK_WEIGHTS
    l2: float = 1e-6
    epochs: int | None = None
    device: str = "auto"
    threads: int = 1
    seed: int = 0
    page_patterns: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if not all(0 <= weight < math.inf for weight in self.task_weights) or not any(self.task_weights):
            raise BidscoreError("--task-weights must be three numbers, none negative and not all zero")
        if self.device == "cuda" and not torch.cuda.is_available():
            raise BidscoreError(f"--device cuda: torch {torch.__version__} finds no CUDA device")
        if self.page_patterns and self.variant == "paper":
            raise BidscoreError("--page-pattern has no effect with --variant paper, which has no templates")


class Split(NamedTuple):
    """The numbers of the sessions in each part."""

    training: Ints
    validation: Ints


def fit(model: ClickGraph, sessions: Sessions, split: Split, options: Options) -> ClickGraph:
    """Give the running average of the weights, at the epoch where its validation loss was lowest."""
    random = np.random.default_rng(options.seed)
    schedule = _SCHEDULES[options.variant]
    converted = sessions.views.converted
    torch.nn.init.constant_(model.form.bias, math.log((converted.sum() + 1) / ((~converted).sum() + 1)))
    size = min(_VIEWS_PER_STEP, max(int(sessions.lengths[split.training].sum()) // 50, 64))
    steps = len(sessions.plan(split.training, size, random))
    epochs = options.epochs or max(schedule.epochs, min(math.ceil(_MIN_STEPS / steps), _MAX_EPOCHS))
    model.centre_features(sessions.batch(sessions.plan(split.training, _SAMPLE_VIEWS, random)[0]).inputs)
    average = copy.deepcopy(model)
    averaged_steps = 0
    optimisers, dense = _optimisers(model, schedule)
    weights = torch.tensor(options.task_weights, dtype=torch.float32, device=model.form.bias.device)

    def loss_of(network: ClickGraph, work: tuple[list[Ints], np.random.Generator]) -> torch.Tensor:
        batch = sessions.batch(*work)
        outputs = network(batch.inputs, batch.outcomes)
        penalty = options.l2 / 2 * outputs.page_weights.square().sum()
        return view_losses(network, batch, outputs).sum(0) @ weights / size + penalty

    threads = options.threads if model.full else 1  # the paper's schedule does not allow for old gradients
    best = model
    lowest = math.inf
    epochs_without_gain = 0
    with progress("ClickGraph", epochs * steps) as advance:
        for epoch in range(epochs):
            plan = sessions.plan(split.training, size, random)
            work = zip(plan, random.spawn(len(plan)), strict=True)
            for step, _ in enumerate(with_gradients(model, work, loss_of, threads)):
                torch.nn.utils.clip_grad_norm_(dense, 1.0, foreach=True)
                for optimiser in optimisers:
                    for parameters in optimiser.param_groups:
                        parameters["lr"] = schedule.learning_rate * (1 - 0.9 * (epoch + step / len(plan)) / epochs)
                    optimiser.step()
                if step % _AVERAGE_EVERY == 0:
                    averaged_steps += 1
                    # The average reaches back about half an epoch.
                    move_towards(average, model, min(max(2 * _AVERAGE_EVERY / steps, 2 / (averaged_steps + 1)), 1))
                advance(f"epoch {epoch + 1}" + (f", validation loss {lowest:.4f}" if epoch else ""))
            loss = float(assess(average, sessions, split.validation).losses.mean(axis=0) @ options.task_weights)
            if loss < lowest:
                best = copy.deepcopy(average)
                lowest = loss
                epochs_without_gain = 0
            elif (epochs_without_gain := epochs_without_gain + 1) >= _PATIENCE:
                break
    if not math.isfinite(lowest):
        raise BidscoreError("training diverged, so nothing was published: lower --task-weights")
    return best


def _optimisers(model: ClickGraph, schedule: _Schedule) -> tuple[list[torch.optim.Optimizer], list[torch.Tensor]]:
    sparse = [table.weight for table in model.tables()] if model.sparse else []
    dense: list[torch.Tensor] = [each for each in model.parameters() if not any(each is table for table in sparse)]
    groups: list[dict[str, Any]] = [{"params": dense}]
    if model.full and not sparse:
        tables = [model.pages.weight, model.context.weight]
        others = [each for each in dense if not any(each is table for table in tables)]
        groups = [{"params": others}, {"params": tables, "eps": _TABLE_EPSILON}]
    optimisers: list[torch.optim.Optimizer] = [
        torch.optim.AdamW(groups, betas=schedule.betas, weight_decay=_WEIGHT_DECAY, fused=True)
    ]
    return optimisers + ([torch.optim.SparseAdam(sparse)] if sparse else []), dense
