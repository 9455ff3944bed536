"""Computes the gradients of a run of batches on several cores.

The network's operations are too small to share among threads. torch's own threads gain nothing on them, and they spin
while they wait for each other, which is ruinous beside other busy processes. So each thread here takes whole batches,
on its own copy of the network. With two threads, a gradient is from weights that are one step old.
"""

import copy
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import torch
from torch import Tensor

from bidscore_training.clickgraph.model import ClickGraph

T = TypeVar("T")

_MAX_THREADS = 2  # more would mostly wait for the interpreter lock


def with_gradients(
    model: ClickGraph, batches: Iterable[T], loss_of: Callable[[ClickGraph, T], Tensor], threads: int
) -> Iterator[None]:
    """Yields once for each batch, in order, with its gradients on the model. The caller then updates the model."""
    if threads == 1 or model.sparse:  # sparse tables are too large to copy at every step
        for batch in batches:
            model.zero_grad()
            loss_of(model, batch).backward()
            yield
        return

    def compute(replica: ClickGraph, batch: T) -> ClickGraph:
        loss_of(replica, batch).backward()
        return replica

    def hand_over(replica: ClickGraph) -> None:
        for parameter, copied in zip(model.parameters(), replica.parameters(), strict=True):
            parameter.grad = copied.grad
            copied.grad = None

    model.zero_grad()
    idle = [copy.deepcopy(model) for _ in range(_MAX_THREADS)]
    running: deque[Future[ClickGraph]] = deque()
    with ThreadPoolExecutor(_MAX_THREADS, initializer=torch.set_num_threads, initargs=(1,)) as pool:
        for batch in batches:
            if idle:
                replica = idle.pop()
            else:
                replica = running.popleft().result()
                hand_over(replica)
                yield
                move_towards(replica, model, 1.0)
            running.append(pool.submit(compute, replica, batch))
        for future in running:
            hand_over(future.result())
            yield


@torch.no_grad()
def move_towards(follower: ClickGraph, model: ClickGraph, share: float) -> None:
    """Move each of the follower's weights this share of the way to the model's."""
    for following, current in zip(follower.parameters(), model.parameters(), strict=True):
        following.lerp_(current, share)
