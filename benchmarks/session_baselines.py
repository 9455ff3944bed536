"""Baselines for form fill and next page. Each is fitted on the first sessions and scores the second and third."""

from collections.abc import Sequence

import numpy as np
import xgboost
from gensim.models import Word2Vec
from scipy import sparse

from bidscore.arrays import Array, Floats, Ints
from bidscore.features.hashing import fingerprints
from bidscore.features.sitemap import FIRST_LINK, SiteMap
from bidscore_training.clickgraph.views import Views


class Baselines:
    def __init__(self, splits: Sequence[Views], site: SiteMap) -> None:
        """`splits` are training, validation and test."""
        self._splits, self._site = splits, site
        self._pages = [site.find(fingerprints(views.keys))[views.page] for views in splits]
        self._size = site.unknown + 1

    def page_rate(self) -> list[Floats]:
        rates = self._rates(self._pages[0], self._splits[0].converted)
        return [rates[pages] for pages in self._pages[1:]]

    def markov_hit_at_1(self) -> float:
        train, _, test = self._splits
        moves = np.zeros((self._size, self._size))
        np.add.at(moves, (self._pages[0][~train.last], self._pages[0][~train.first]), 1)
        return float((moves[:, :-1].argmax(axis=1)[self._pages[2][~test.last]] == self._pages[2][~test.first]).mean())

    def median_dwell_error(self) -> float:
        train, test = np.log1p(self._splits[0].dwell), np.log1p(self._splits[2].dwell)
        timed = [train[(self._pages[0] == page) & (train >= 0)] for page in range(self._size)]
        medians = np.array([np.median(found) if len(found) else np.nanmedian(train) for found in timed])
        return float(np.nanmean(np.abs(medians[self._pages[2]] - test)))

    def one_hot(self) -> list[Floats]:
        identity = sparse.identity(self._size, np.float32, format="csr")
        return self._boost([identity[pages] for pages in self._pages], rate=0.3)

    def deepwalk(self) -> list[Floats]:
        random, site, walks = np.random.default_rng(0), self._site, []
        links = [site.outcomes[site.span(page)][FIRST_LINK:].tolist() for page in range(self._size)]
        for start in list(range(self._size)) * 10:
            walk = [start]
            while len(walk) < 40 and (onward := links[walk[-1]]):
                walk.append(onward[random.integers(len(onward))])
            walks.append(list(map(str, walk)))
        model = Word2Vec(walks, vector_size=64, sg=1, hs=1, negative=0, window=5, min_count=1, epochs=2, workers=1)
        vectors = model.wv[[str(page) for page in range(self._size)]]
        return self._boost([vectors[pages] for pages in self._pages], rate=0.3)

    def history(self) -> list[Floats]:
        """Every history input that ClickGraph gets, with the rate and popularity of this page and the two before."""
        train, fold = self._splits[0], self._splits[0].session % 5
        tables = []
        for number, (views, pages) in enumerate(zip(self._splits, self._pages, strict=True)):
            rate = self._rates(self._pages[0], train.converted)[pages]
            for held in range(5 * (number == 0)):  # out of fold, so that a training row's rate omits its label
                rate[fold == held] = self._rates(pages[fold != held], train.converted[fold != held])[
                    pages[fold == held]
                ]
            own = np.column_stack([rate, np.bincount(self._pages[0], minlength=self._size)[pages], pages])
            actions = views.actions()
            same_session = [(np.roll(views.session, back) == views.session)[:, None] for back in (1, 2)]
            earlier = np.column_stack([own, actions[:, 2:5]])
            lags = [np.where(same, np.roll(earlier, back, axis=0), np.nan) for back, same in enumerate(same_session, 1)]
            tables.append(np.column_stack([own, actions, *lags]))
        return self._boost(tables, rate=0.05)

    def _rates(self, pages: Ints, converted: Array) -> Floats:
        hits, views = np.bincount(pages, converted, self._size), np.bincount(pages, minlength=self._size)
        return (hits + 20 * converted.mean()) / (views + 20)

    def _boost(self, tables: Sequence[Array], rate: float) -> list[Floats]:
        data = [xgboost.DMatrix(table, views.converted) for table, views in zip(tables, self._splits, strict=True)]
        settings = {"objective": "binary:logistic", "eta": rate, "max_depth": 6, "subsample": 0.8}
        model = xgboost.train(
            settings, data[0], 1500, evals=[(data[1], "v")], early_stopping_rounds=30, verbose_eval=False
        )
        return [model.predict(each, iteration_range=(0, model.best_iteration + 1)) for each in data[1:]]
