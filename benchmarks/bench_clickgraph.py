"""The ClickGraph paper's Table 1, with average precision, two more baselines, and intervals resampled by session."""

import argparse
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.harness import machine
from benchmarks.session_baselines import Baselines
from bidscore.arrays import Floats
from bidscore.scoring.model import Model
from bidscore.scoring.sessions import SiteModel
from bidscore.store.versions import Store
from bidscore.train import usable_cores
from bidscore_training import metrics
from bidscore_training.clickgraph.build import VALIDATION_SHARE, build_site
from bidscore_training.clickgraph.evaluate import measure, predict
from bidscore_training.clickgraph.fit import Options
from bidscore_training.clickgraph.views import Views, read_views
from bidscore_training.logs.workspace import workspace

OURS, PAPER, PLAIN = "ClickGraph, ours", "ClickGraph, the paper's", "LSTM without graph"
_RESAMPLES = 200


def resampled(scores: Floats, test: Views) -> Floats:
    """AUC and average precision on the test views, then on each resample. Every model gets the same resamples."""
    random, sessions, labels = np.random.default_rng(0), int(test.first.sum()), test.converted.astype(float)
    weights = [np.ones(sessions), *(random.multinomial(sessions, [1 / sessions] * sessions) for _ in range(_RESAMPLES))]
    counts = ((scores, labels * each[test.session], (1 - labels) * each[test.session]) for each in weights)
    return np.array([(metrics.auc(*each), metrics.average_precision(*each)) for each in counts])


def interval(values: Floats, form: str = ".3f") -> str:
    low, high = np.quantile(values[1:], [0.025, 0.975])
    return f"{values[0]:{form}} ({low:{form}} to {high:{form}})"


def report(results: dict[str, tuple[Floats, float]], test: Views) -> None:
    """`results` has each model's test scores, and its threshold from the validation sessions."""
    ranked, labels = {name: resampled(scores, test) for name, (scores, _) in results.items()}, test.converted * 1.0
    print("\n| Model | AUC | Average precision | F1 | Accuracy | Precision | Recall | FN rate | F1, tuned |")
    print("|---" * 9 + "|")
    for name, (scores, threshold) in results.items():
        half, tuned = (metrics.at_threshold(scores, labels, at) for at in (0.5, threshold))
        plain = " | ".join(f"{value:.3f}" for value in (*half.values(), 1 - half["recall"], tuned["f1"]))
        print(f"| {name} | {interval(ranked[name][:, 0])} | {interval(ranked[name][:, 1])} | {plain} |")
    print("\n| Difference | AUC | Average precision |\n|---|---|---|")
    for first, second in (
        (OURS, "XGBoost on history"),
        (OURS, PAPER),
        (PAPER, PLAIN),
        ("XGBoost on DeepWalk", "XGBoost one-hot"),
    ):
        if first not in ranked or second not in ranked:
            continue
        gain = ranked[first] - ranked[second]
        print(f"| {first} less {second} | {interval(gain[:, 0], '+.4f')} | {interval(gain[:, 1], '+.4f')} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train", type=Path)
    parser.add_argument("test", type=Path)
    parser.add_argument(
        "--artifacts", type=Path, help="a store whose site `shop` was trained on TRAIN with default flags"
    )
    parser.add_argument("--brief", action="store_true", help="leave out the paper's models and its baselines")
    given = parser.parse_args()
    with workspace() as space:
        views, test = read_views(space, [given.train])[0], read_views(space, [given.test])[0]
    is_held = views.held_out(VALIDATION_SHARE, 0)[views.session]
    held = views.only(is_held)
    baselines = Baselines([views.only(~is_held), held, test])
    print(machine(), flush=True)
    results = {"Majority class": (np.zeros(len(test.page)), 0.5)}
    methods = {"Page rate": baselines.page_rate, "XGBoost on history": baselines.history}
    if not given.brief:
        methods |= {"XGBoost one-hot": baselines.one_hot, "XGBoost on DeepWalk": baselines.deepwalk}
    for name, method in methods.items():
        on_held, on_test = method()
        results[name] = on_test, metrics.best_threshold(on_held, held.converted * 1.0)
    print(f"Markov chain: hit@1 {baselines.markov_hit_at_1():.3f}")
    print(f"The same page again: hit@1 {baselines.staying_hit_at_1():.3f}")
    print(f"Page median: log-dwell MAE {baselines.median_dwell_error():.3f}")
    threads = usable_cores()
    networks = {PLAIN: Options("paper", (1, 0, 0), threads=threads), PAPER: Options("paper", threads=threads)}
    with tempfile.TemporaryDirectory() as folder:
        for name, options in (({} if given.brief else networks) | {OURS: Options(threads=threads)}).items():
            if name == OURS and given.artifacts:
                model = Model.open(Store(given.artifacts)).site("shop")
            else:
                store = Store(Path(folder))
                model = SiteModel(store, build_site(store, "shop", views, None, options, None), "cpu")
            predictions = predict(model, test)
            results[name], found = (predictions.form_fill, model.site.threshold), measure(predictions, test, 0.5)
            if name != PLAIN:
                print(
                    f"{name}: hit@1 {found['next_page_hit_at_1']:.3f}, log-dwell MAE {found['log_dwell_mae']:.3f}",
                    flush=True,
                )
    report(results, test)


if __name__ == "__main__":
    main()
