"""Vowpal Wabbit and LightGBM as click models, on the fields that bidscore is given."""

import subprocess
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import IO, Any

import lightgbm
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import vowpalwabbit
from scipy.special import expit, logit
from sklearn.metrics import roc_auc_score

from bidscore.arrays import Floats

_FIELDS = ("domain", "placement", "size", "position", "exchange", "floor", "region", "hour")
_SIMULATED_FIELDS = ("domain", "placement", "size", "position", "format", "floor", "exchange", "country", "device_type")
_VW = "--quiet --loss_function logistic --link logistic"


@dataclass(frozen=True)
class Peer:
    """`fit` takes settings, a training log and a log to score. It sees the rows unweighted, which suits both peers."""

    fit: Callable[[dict[str, Any], pd.DataFrame, pd.DataFrame], Floats]
    grid: dict[str, tuple[Any, ...]]

    def settings(self) -> Iterator[dict[str, Any]]:
        return (dict(zip(self.grid, values, strict=True)) for values in product(*self.grid.values()))


def mean_auc(log: pd.DataFrame, scores: Floats) -> float:
    campaign, clicked, weight = (log[name].to_numpy() for name in ("campaign", "clicked", "weight"))
    rows = (campaign == name for name in np.unique(campaign))
    return float(np.mean([roc_auc_score(clicked[own], scores[own], sample_weight=weight[own]) for own in rows]))


def pooled_auc(log: pd.DataFrame, scores: Floats) -> float:
    return float(roc_auc_score(log["clicked"], scores))


def tuned_scores(peer: Peer, train: pd.DataFrame, test: pd.DataFrame) -> Floats:
    """Choose the settings on the last training day, fit on every day, and correct for the sampling of negatives."""
    train, test = (log.assign(hour=log["timestamp"].str[11:13]) for log in (train, test))
    is_last = train["timestamp"].str[:10] == train["timestamp"].max()[:10]
    best = max(
        peer.settings(), key=lambda each: mean_auc(train[is_last], peer.fit(each, train[~is_last], train[is_last]))
    )
    print(f"Chosen: {best}", file=sys.stderr)
    negative_weight = train[train["clicked"] == 0].groupby("campaign")["weight"].mean()
    return expit(logit(peer.fit(best, train, test)) - np.log(test["campaign"].map(negative_weight).to_numpy()))


def _vowpal_wabbit(settings: dict[str, Any], train: pd.DataFrame, test: pd.DataFrame) -> Floats:
    def lines(log: pd.DataFrame) -> list[str]:
        return [
            f"|c {row['campaign']} |d {row['domain']} |s {row['size']} p{row['position']} t{row['placement']} |f "
            + " ".join(f"{name}={row[name]}" for name in ("exchange", "floor", "region", "hour"))
            for row in log.to_dict("records")
        ]

    model = vowpalwabbit.Workspace(f"{_VW} -b 22 -q cd -q cs -q cf {settings['crosses']} {settings['optimiser']}")
    labelled = [f"{2 * clicked - 1} {line}" for clicked, line in zip(train["clicked"], lines(train), strict=True)]
    random = np.random.default_rng(0)
    for _ in range(settings["passes"]):
        for index in random.permutation(len(labelled)):
            model.learn(labelled[index])
    return np.array([model.predict(line) for line in lines(test)])


def _lightgbm(settings: dict[str, Any], train: pd.DataFrame, test: pd.DataFrame) -> Floats:
    both = pd.concat([train, test])[["campaign", *_FIELDS]]
    table = both.astype({name: "category" for name in both if name != "floor"})
    fixed = {"objective": "binary", "learning_rate": 0.05, "feature_fraction": 0.6, "verbose": -1, "num_threads": 1}
    rows = lightgbm.Dataset(table[: len(train)], train["clicked"])
    return np.asarray(lightgbm.train(fixed | settings, rows).predict(table[len(train) :]))


PEERS = {
    "Vowpal Wabbit": Peer(
        _vowpal_wabbit,
        {
            "optimiser": (
                "-l 0.03",
                "-l 0.1",
                "-l 0.3",
                *(f"--ftrl --ftrl_alpha {rate} --ftrl_beta 1" for rate in (0.05, 0.15)),
            ),
            "passes": (1, 2, 5),
            "crosses": ("", "-q ds"),
        },
    ),
    "LightGBM": Peer(
        _lightgbm,
        {
            "num_leaves": (7, 31),
            "num_iterations": (100, 300),
            "min_data_per_group": (5, 50),
            "cat_smooth": (5, 20),
            "cat_l2": (10, 50),
        },
    ),
}


def write_vw(table: Any, file: IO[bytes]) -> None:
    """Simulated impressions in Vowpal Wabbit's text format."""
    file.write("".join(line + "\n" for line in _vw_lines(table)).encode())


def five_passes(lines: Path, model: Path) -> None:
    """Its own command, with shared weights and each campaign's own. The later passes read its binary cache."""
    flags = f"{_VW} -b 24 -q cf -l 0.1 --passes 5 --holdout_off -k -c -d {lines} -f {model}"
    subprocess.run([sys.executable, "-m", "vowpalwabbit", *flags.split()], check=True)


def predict_vw(table: Any, model: Path) -> Floats:
    trained = vowpalwabbit.Workspace(f"--quiet -t -i {model}")
    return np.array([trained.predict(line) for line in _vw_lines(table)])


def _vw_lines(table: Any) -> list[str]:
    pieces = [pc.if_else(pc.equal(table["clicked"], 1), "1", "-1"), " |c ", table["campaign"], " |f"]
    for number, name in enumerate(_SIMULATED_FIELDS):
        pieces += [f" {'abcdefghi'[number]}", table[name].cast(pa.string()).fill_null("")]
    pieces += [" j", pc.hour(table["timestamp"]).cast(pa.string())]
    return pc.binary_join_element_wise(*pieces, "").to_pylist()
