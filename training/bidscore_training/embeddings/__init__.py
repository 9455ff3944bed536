"""Learns a vector for each domain from browsing logs, so that domains with the same visitors lie close together.

The method is from White et al., "Privacy-Friendly ID-Free Digital Ad Targeting using URL Embeddings" (IEEE Big Data
2020), section III-A: word2vec on pairs of one visitor's visits, with hashed tables in place of a dictionary.

Words that the modules share:
    key: A domain or an app, in its normal form. A key's number is its index in one run's list of keys.
    fingerprint: A key's 64-bit hash. Most keys are stored only as that.
    slots: A key's bucket, which is its row of `importance` and of `outputs`, then its k rows of `rows`.
    trail: One visitor's visits, up to a long pause.
    pair: Two keys from one trail. The model learns to predict the target key from the source key.
    negative: A random key, which the model learns to tell from the target.

To follow a run, read `train.py`, then `trails.py`, `fit.py`, `pairs.py` and `kernel.py`, which has the equations.
"""
