"""Where the tables are while they learn. Several threads call one learner, each after drawing its own pairs."""

import math
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from bidscore.arrays import Ints
from bidscore_training.embeddings import kernel
from bidscore_training.embeddings.concurrency import ConcurrencyLimit
from bidscore_training.embeddings.state import State

# Takes rows of (source, target) key numbers, the learning rate and a random generator, and returns the loss.
Learner = Callable[[Ints, float, np.random.Generator], float]


@contextmanager
def on_cpu(state: State, slots: Ints, noise: Ints, negatives: int) -> Iterator[Learner]:
    buckets = slots[:, 0].copy()

    def learn(pairs: Ints, rate: float, random: np.random.Generator) -> float:
        draws = noise[random.integers(len(noise), size=(math.ceil(len(pairs) / kernel.BLOCK), negatives))]
        sources, targets = slots.take(pairs[:, 0], axis=0), buckets.take(pairs[:, 1])
        return kernel.train_pairs(state.rows, state.importance, state.outputs, sources, targets, draws, rate)

    yield learn


@contextmanager
def on_gpu(state: State, slots: Ints, noise: Ints, negatives: int, device: str = "cuda") -> Iterator[Learner]:
    """Only key numbers cross to the GPU. Each chunk has its own stream, so copies overlap the kernel of another."""
    import torch

    from bidscore_training.embeddings import gpu_kernel

    arrays = state.rows, state.importance, state.outputs
    rows, importance, outputs, slots_there, noise_there = (
        torch.from_numpy(each).to(device, copy=True) for each in (*arrays, slots, noise)
    )
    limit = ConcurrencyLimit(slots, noise, negatives)
    one_kernel = threading.Lock()

    def learn(pairs: Ints, rate: float, random: np.random.Generator) -> float:
        programs = limit.blocks_in_flight(pairs, rate)
        stream: Any = torch.cuda.Stream() if device == "cuda" else None
        with torch.cuda.stream(stream):
            keys, shape = torch.from_numpy(pairs).to(device), (math.ceil(len(pairs) / kernel.BLOCK), negatives)
            generator = torch.Generator(device).manual_seed(int(random.integers(2**63)))
            draws = noise_there[torch.randint(len(noise), shape, generator=generator, device=device)]
            indexes = slots_there[keys[:, 0]], slots_there[keys[:, 1], 0], draws
            with one_kernel:
                return gpu_kernel.train_pairs(rows, importance, outputs, *indexes, rate, programs)

    yield learn
    for array, table in zip(arrays, (rows, importance, outputs), strict=True):
        torch.from_numpy(array).copy_(table)
