"""A domain's nearest neighbours among the names that the checkpoint keeps."""

import numpy as np

from bidscore.arrays import unit
from bidscore.features.encoding import nearest
from bidscore.features.hashing import fingerprints
from bidscore.features.inventory import required_key
from bidscore.store.versions import Store
from bidscore_training.embeddings.checkpoint import Checkpoint


def neighbours(store: Store, domain: str, top: int) -> tuple[str | None, list[tuple[str, float]]]:
    """The learnt key that stands for `domain`, and its neighbours with their cosine similarity.

    With no such key, they are the neighbours of what its spelling suggests.
    """
    snapshot, names = Checkpoint(store).snapshot()
    seed = snapshot.hashing.seed
    key = required_key(domain)
    (matched,), _ = nearest([key], fingerprints([key], seed), snapshot.learnt, seed)
    names = [name for name in names if name != matched]
    if not names:
        return matched or None, []
    vectors = snapshot.behaviour(fingerprints(names, seed))
    if matched:
        similarity = vectors @ snapshot.behaviour(fingerprints([matched], seed))[0]
    else:
        # Spelling is fitted to how a domain differs from the average one.
        similarity = unit(vectors - vectors.mean(axis=0)) @ unit(snapshot.vectors([key], names=True))[0]
    return matched or None, [(names[at], round(float(similarity[at]), 4)) for at in np.argsort(-similarity)[:top]]
