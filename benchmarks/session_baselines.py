"""Baselines for form fill and next page. Each is fitted on the first sessions and scores the second and third."""

from collections.abc import Sequence
from itertools import product

import numpy as np
import xgboost
from gensim.models import Word2Vec
from scipy import sparse

from bidscore.arrays import Array, Floats, Ints
from bidscore.features.page_groups import FOLDER, PAGE
from bidscore.features.sitemap import FIRST_LINK
from bidscore_training import metrics
from bidscore_training.clickgraph.folds import NEW_SESSION, Folds
from bidscore_training.clickgraph.site import count_site
from bidscore_training.clickgraph.views import Views

_TREE_DEPTHS = (3, 5, 7)
_MIN_CHILD_WEIGHTS = (1, 20)


class Baselines:
    def __init__(self, splits: Sequence[Views]) -> None:
        """`splits` are training, validation and test."""
        self._splits = splits
        self._training_folds = Folds.deal(splits[0]).for_rates
        self._site = count_site(splits[0], None, (), full=True)
        self._nodes = [self._site.nodes_of(views.keys)[views.page] for views in splits]
        self._pages = [nodes[:, PAGE] for nodes in self._nodes]
        self._size = self._site.map.unknown + 1

    def page_rate(self) -> list[Floats]:
        converted = self._splits[0].converted
        hits = np.bincount(self._pages[0], converted, self._size)
        rates = (hits + 20 * converted.mean()) / (np.bincount(self._pages[0], minlength=self._size) + 20)
        return [rates[pages] for pages in self._pages[1:]]

    def markov_hit_at_1(self) -> float:
        """The commonest move from each page, however rare the page."""
        train, _, test = self._splits
        size = len(train.keys)
        moves = sparse.csr_array(
            (np.ones((~train.last).sum()), (train.page[~train.last], train.page[~train.first])), (size, size)
        )
        likeliest = {train.keys[page]: train.keys[target] for page, target in enumerate(moves.argmax(axis=1).ravel())}
        pairs = zip(test.page[~test.last], test.page[~test.first], strict=True)
        return float(np.mean([likeliest.get(test.keys[page]) == test.keys[target] for page, target in pairs]))

    def staying_hit_at_1(self) -> float:
        test = self._splits[2]
        return float(np.mean(test.page[~test.last] == test.page[~test.first]))

    def median_dwell_error(self) -> float:
        train = np.log1p(self._splits[0].dwell)
        pages = self._pages[0][train >= 0]
        in_order = train[train >= 0][np.lexsort((train[train >= 0], pages))]
        counts = np.bincount(pages, minlength=self._size)
        middles = in_order.take(counts.cumsum() - (counts + 1) // 2, mode="clip")
        medians = np.where(counts > 0, middles, np.nanmedian(train))
        return float(np.nanmean(np.abs(medians[self._pages[2]] - np.log1p(self._splits[2].dwell))))

    def one_hot(self) -> list[Floats]:
        identity = sparse.identity(self._size, np.float32, format="csr")
        return self._boost([identity[pages] for pages in self._pages], eta=0.3)

    def deepwalk(self) -> list[Floats]:
        random = np.random.default_rng(0)
        site = self._site.map
        links = [site.outcomes[site.span(page)][FIRST_LINK:].tolist() for page in range(self._size)]
        walks = []
        for start in list(range(self._size)) * 10:
            walk = [start]
            while len(walk) < 40 and (onward := links[walk[-1]]):
                walk.append(onward[random.integers(len(onward))])
            walks.append(list(map(str, walk)))
        model = Word2Vec(walks, vector_size=64, sg=1, hs=1, negative=0, window=5, min_count=1, epochs=2, workers=1)
        vectors = model.wv[[str(page) for page in range(self._size)]]
        return self._boost([vectors[pages] for pages in self._pages], eta=0.3)

    def history(self) -> list[Floats]:
        """Trees on every history feature and rate that ClickGraph gets, tuned on the validation sessions."""
        folds: list[Ints | int] = [self._training_folds[self._splits[0].session, None], NEW_SESSION, NEW_SESSION]
        tables = [self._features(*each) for each in zip(self._splits, self._nodes, folds, strict=True)]
        labels = self._splits[1].converted * 1.0
        tried = [
            self._boost(tables, eta=0.08, max_depth=depth, min_child_weight=weight)
            for depth, weight in product(_TREE_DEPTHS, _MIN_CHILD_WEIGHTS)
        ]
        return max(tried, key=lambda scores: metrics.auc(scores[0], labels, 1 - labels) or 0)

    def _features(self, views: Views, nodes: Ints, folds: Ints | int) -> Floats:
        """A view's own features, and the page's rates at each of the two views before it."""
        rates = self._site.rates[folds, nodes]
        columns = [rates.reshape(len(nodes), -1), rates.sum(axis=1), views.history_features(nodes[:, FOLDER])]
        for back in (1, 2):
            same_session = np.roll(views.session, back) == views.session
            columns.append(np.where(same_session[:, None], np.roll(rates.sum(axis=1), back, axis=0), np.nan))
        return np.column_stack(columns)

    def _boost(self, tables: Sequence[Array], **settings: float) -> list[Floats]:
        data = [xgboost.DMatrix(table, views.converted) for table, views in zip(tables, self._splits, strict=True)]
        fixed = {"objective": "binary:logistic", "subsample": 0.8}
        model = xgboost.train(
            fixed | settings, data[0], 1500, evals=[(data[1], "v")], early_stopping_rounds=20, verbose_eval=False
        )
        return [model.predict(each, iteration_range=(0, model.best_iteration + 1)) for each in data[1:]]
