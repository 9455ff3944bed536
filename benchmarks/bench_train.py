"""Pairs a second on one core and on two: bidscore beside gensim's word2vec, and the AUC that each leads to.

Both train with 128 dimensions, 5 negatives and no subsampling. gensim is timed with both of its readers, and with a
narrow and a wide window, and the ratios are to its best.
"""

import argparse
import os
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
from gensim.models import Word2Vec
from threadpoolctl import threadpool_limits

from benchmarks.campaign_models import held_out_quality
from benchmarks.harness import machine, ratios, run_command, spread
from bidscore.arrays import Floats
from bidscore.store.manifest import Hashing
from bidscore.store.versions import Store
from bidscore_training.campaigns.examples import read_examples
from bidscore_training.campaigns.key_features import FeatureSource, KeyFeatures
from bidscore_training.embeddings.checkpoint import Checkpoint
from bidscore_training.embeddings.fit import Options, Run
from bidscore_training.embeddings.state import State
from bidscore_training.embeddings.trails import Trails, make_trails
from bidscore_training.logs.workspace import workspace

Trainer = Callable[[], int]  # trains, and returns its number of directed pairs
_PASSES = 6


def ours(trails: Trails, threads: int) -> dict[str, Trainer]:
    run, steps = Run(State.new(Hashing(), 128, 0), trails, Options(subsample=0)), _PASSES * 2
    learn, pool, random = run.learner().__enter__(), ThreadPoolExecutor(threads), np.random.default_rng(0)
    drawn = [run.pairs(number % run.chunks, random) for number in range(steps)]

    def kernel() -> int:
        list(pool.map(lambda pairs: learn(pairs, 0.025, np.random.default_rng()), drawn))
        return sum(map(len, drawn))

    def loop() -> int:
        return sum(pairs for pairs, _ in pool.map(partial(run.step, learn, steps), range(steps)))

    return {"bidscore kernel": kernel, "bidscore, drawing pairs too": loop}


def sentences_of(trails: Trails) -> list[list[str]]:
    visits = trails.read(0, trails.length)
    return [
        [trails.keys[max(key, ~key)] for key in trail[start : start + 10_000].tolist()]
        for trail in np.split(visits, np.flatnonzero(visits < 0)[1:])
        for start in range(0, len(trail), 10_000)
    ]


def gensim(sentences: list[list[str]], corpus: Path, threads: int) -> dict[str, Trainer]:
    def trainer(window: int, **source: object) -> Trainer:
        settings = {"window": window, "shrink_windows": False, "sample": 0, "min_count": 1, "workers": threads}
        model = Word2Vec(vector_size=128, sg=1, negative=5, **settings)
        model.build_vocab(sentences)
        pairs = sum(2 * max(len(each) - step, 0) for each in sentences for step in range(1, window + 1))

        def train() -> int:
            model.train(**source, total_examples=len(sentences), total_words=sum(map(len, sentences)), epochs=1)
            return pairs

        return train

    return {
        "gensim, window 1, from memory": trainer(1, corpus_iterable=sentences),
        "gensim, window 1, from a file": trainer(1, corpus_file=str(corpus)),
        "gensim, window 5, from a file": trainer(5, corpus_file=str(corpus)),
    }


def compare_speed(trainers: dict[str, Trainer], rounds: int, title: str) -> None:
    rates = defaultdict(list)
    for number in range(rounds + 1):
        for name, train in trainers.items():
            start = time.perf_counter()
            rate = train() / (time.perf_counter() - start)
            if number:  # the first round compiles, and touches the tables' pages
                rates[name].append(rate)
    best = max((name for name in rates if name.startswith("gensim")), key=lambda name: np.median(rates[name]))
    print(f"\n| {title} | Pairs/s | Times {best} |\n|---|---|---|")
    for name, found in rates.items():
        print(f"| {name} | {spread(found)} | {ratios(found, rates[best])} |", flush=True)


def whole_command(visits: Path, store: Path) -> None:
    seconds, _, outcome = run_command("train", "embeddings", visits, "--max-gap=none", "--fresh", "--artifacts", store)
    pairs = outcome["pairs"]
    print(f"\nThe whole command: {pairs:,} pairs in {seconds:.1f} s, {pairs / seconds:,.0f} a second")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the communities folder")
    parser.add_argument("--rounds", type=int, default=5)
    given, cores = parser.parse_args(), sorted(os.sched_getaffinity(0))
    print(machine())
    with workspace() as space, threadpool_limits(1):
        space.read(visits=[given.data / "visits.csv.gz"])
        trails, corpus, store = make_trails(space, None), space.folder / "corpus.txt", space.folder / "store"
        sentences = sentences_of(trails)
        corpus.write_text("".join(" ".join(sentence) + "\n" for sentence in sentences))
        for threads in (1, 2):
            os.sched_setaffinity(0, cores[:threads])
            compare_speed(ours(trails, threads) | gensim(sentences, corpus, threads), given.rounds, f"{threads} cores")
            whole_command(given.data / "visits.csv.gz", store)
        train, test = (list(read_examples(space, [given.data / f"examples_{n}.csv.gz"])) for n in ("train", "test"))
        snapshot = Checkpoint(Store(store)).snapshot()[0]
        settings = {"window": 30, "sample": 1e-4, "min_count": 1, "workers": 2, "epochs": 5}
        words = Word2Vec(sentences, vector_size=128, sg=1, negative=5, **settings).wv

        def of_gensim(keys: Sequence[str]) -> Floats:
            return np.array([words.get_vector(k, norm=True) if k in words else np.zeros(128) for k in keys], np.float32)

        print("\n| Vectors, under the same heads and without names | AUC | Lift at 1% |\n|---|---|---|")
        for name, vectors in (("bidscore", partial(snapshot.vectors, names=False)), ("gensim", of_gensim)):
            source = FeatureSource(snapshot.encoder(names=False), vectors=vectors)
            features = KeyFeatures(source, (key for each in train + test for key in each.keys))
            found = np.mean(
                [held_out_quality(a, b, features, "full") for a, b in zip(train, test, strict=True)], axis=0
            )
            print(f"| {name} | {found[0]:.3f} | {found[1]:.1f} |")


if __name__ == "__main__":
    main()
