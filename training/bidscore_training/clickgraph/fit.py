"""Trains the network, stops early on validation sessions, and calibrates its form-fill probability."""

import copy
import math
from dataclasses import dataclass

import numpy as np
import torch
from scipy.optimize import minimize
from torch.optim.swa_utils import AveragedModel

from bidscore.arrays import Floats
from bidscore.errors import BidscoreError
from bidscore.features.sitemap import SiteMap
from bidscore_training.clickgraph.batches import Sessions
from bidscore_training.clickgraph.graph import sections
from bidscore_training.clickgraph.model import ClickGraph, Variant
from bidscore_training.devices import choose_device
from bidscore_training.progress import progress

TASK_WEIGHTS = (1.0, 0.05, 0.1)
_LEARNING_RATE = 1e-2
_WEIGHT_DECAY = 0.05
_VIEWS_PER_STEP = 1024
_EPOCHS = 8
_LEAST_STEPS = 600
_PATIENCE = 3
_AVERAGE_EVERY = 4  # steps


@dataclass(frozen=True)
class Options:
    variant: Variant = "full"
    task_weights: tuple[float, float, float] = TASK_WEIGHTS
    l2: float = 1e-6
    epochs: int | None = None
    device: str = "auto"
    threads: int = 1
    seed: int = 0

    def __post_init__(self) -> None:
        if not all(0 <= weight < math.inf for weight in self.task_weights) or not any(self.task_weights):
            raise BidscoreError("--task-weights must be three numbers, none negative and not all zero")
        if self.device == "cuda" and not torch.cuda.is_available():
            raise BidscoreError(f"--device cuda: torch {torch.__version__} finds no CUDA device")


def fit(site: SiteMap, training: Sessions, validation: Sessions, options: Options) -> ClickGraph:
    """Returns, on the CPU, the running average of the weights at the epoch where its validation loss was lowest."""
    torch.set_num_threads(options.threads)
    torch.manual_seed(options.seed)
    random = np.random.default_rng(options.seed)
    device = torch.device(choose_device(options.device))
    views = training.views
    model = ClickGraph(sections(site), views.dwell[~np.isnan(views.dwell)], options.variant).to(device)
    torch.nn.init.constant_(model.form.bias, math.log((views.converted.sum() + 1) / ((~views.converted).sum() + 1)))
    size = min(_VIEWS_PER_STEP, max(len(views.page) // 50, 64))
    steps = len(training.groups(size, random))
    epochs = options.epochs or max(_EPOCHS, min(math.ceil(_LEAST_STEPS / steps), 60))
    # The average reaches back about half an epoch.
    share = min(2 * _AVERAGE_EVERY / steps, 1)
    average = AveragedModel(model, avg_fn=lambda old, new, count: old.lerp(new, max(share, 2 / (int(count) + 2))))
    optimisers, dense = _optimisers(model)
    weights = torch.tensor(options.task_weights, dtype=torch.float32, device=device)
    best, lowest, waited = model, math.inf, 0
    with progress("ClickGraph", epochs * steps) as advance:
        for epoch in range(epochs):
            for step, group in enumerate(training.groups(size, random)):
                for optimiser in optimisers:
                    optimiser.param_groups[0]["lr"] = _LEARNING_RATE * (1 - 0.9 * (epoch + step / steps) / epochs)
                    optimiser.zero_grad()
                batch = training.batch(group, random).to(device)
                outputs = model(batch)
                penalty = options.l2 / 2 * outputs.page_weights.square().sum()
                (weights @ model.losses(batch, outputs) / size + penalty).backward()
                torch.nn.utils.clip_grad_norm_(dense, 1.0)
                for optimiser in optimisers:
                    optimiser.step()
                if step % _AVERAGE_EVERY == 0:
                    average.update_parameters(model)
                advance(f"epoch {epoch + 1}" + (f", validation loss {lowest:.4f}" if epoch else ""))
            assert isinstance(average.module, ClickGraph)
            loss = float(np.dot(options.task_weights, assess(average.module, validation)[1]))
            if loss < lowest:
                best, lowest, waited = copy.deepcopy(average.module), loss, 0
            elif (waited := waited + 1) >= _PATIENCE:
                break
    if not math.isfinite(lowest):
        raise BidscoreError("training diverged, so nothing was published: lower --task-weights")
    return best.cpu().eval()


@torch.no_grad()
def assess(model: ClickGraph, sessions: Sessions) -> tuple[Floats, Floats]:
    """Each view's form-fill logit, and the three tasks' losses per view."""
    model.eval()
    logits, losses = np.empty(len(sessions.views.page)), np.zeros(3)
    for group in sessions.groups(4 * _VIEWS_PER_STEP, np.random.default_rng(0)):
        batch = sessions.batch(group).to(model.form.bias.device)
        outputs = model(batch)
        logits[batch.views.cpu().numpy()] = outputs.form_logit.cpu().numpy()
        losses += model.losses(batch, outputs).cpu().numpy()
    return logits, losses / len(logits)


def calibrate(logits: Floats, labels: Floats) -> tuple[float, float]:
    """Platt's slope and shift, drawn towards no change when there are few conversions to go on."""
    centre = math.log((labels.sum() + 1) / (len(labels) - labels.sum() + 1))

    def cost(change: Floats) -> float:
        moved = logits + change[0] * (logits - centre) + change[1]
        return float((np.logaddexp(0, moved) - labels * moved).sum() + 10 * change @ change)

    steeper, higher = minimize(
        cost, np.zeros(2), method="Nelder-Mead", options={"initial_simplex": np.eye(3, 2) / 10}
    ).x
    return float(1 + steeper), float(higher - steeper * centre)


def _optimisers(model: ClickGraph) -> tuple[list[torch.optim.Optimizer], list[torch.Tensor]]:
    sparse = [table.weight for table in model.tables()] if model.sparse else []
    dense: list[torch.Tensor] = [each for each in model.parameters() if not any(each is table for table in sparse)]
    optimisers: list[torch.optim.Optimizer] = [torch.optim.AdamW(dense, weight_decay=_WEIGHT_DECAY, fused=True)]
    return optimisers + ([torch.optim.SparseAdam(sparse)] if sparse else []), dense
