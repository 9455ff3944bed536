"""The server's answers with no server, for a bidder that is written in Python."""

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, Unpack

from bidscore.answers import BidAnswer, Campaigns, ErrorAnswer, Fault, ModelInfo, Prediction, Sites
from bidscore.errors import MalformedError, TooLargeError
from bidscore.features.documents import REQUEST_BYTES, Document, as_body
from bidscore.features.request import BidRequest, parse_request
from bidscore.features.session import SessionOptions, parse_session, session_body
from bidscore.inflating import inflate
from bidscore.scoring.model import Model
from bidscore.scoring.query import Query, Selection, parse_query, query_string
from bidscore.scoring.runtime import Provider
from bidscore.slicing import finish
from bidscore.store.versions import Store

__all__ = ["Scorer"]


class Scorer:
    """Loads the current version of a store, or the one named. Threads may share it."""

    def __init__(
        self, artifacts: str | PathLike[str] = "artifacts", *, version: str | None = None, provider: Provider = "cpu"
    ) -> None:
        self._store, self._pinned, self._provider = Store(Path(artifacts)), version, provider
        self._model = Model.open(self._store, version, provider)

    def reload(self) -> bool:
        """Follow the store, and say whether the version changed. A damaged one raises, and the old one stays."""
        if self._pinned or self._store.current() == self._model.version:
            return False
        self._model = Model(self._store, self._store.manifest(), self._provider, self._model)
        return True

    def score(self, request: Document, **selection: Unpack[Selection]) -> BidAnswer:
        """Rank the campaigns for one bid request. The keywords are the query of `/v1/score`."""
        return self._model.scorer.answer_query_string(_parse(request), query_string(selection).encode()).decoded()

    def score_batch(
        self, requests: Sequence[Document], **selection: Unpack[Selection]
    ) -> list[BidAnswer | ErrorAnswer]:
        """Score many requests, in order, with an error in place of a bad one."""
        model, query = self._model, _query(selection)
        results: list[BidAnswer | ErrorAnswer] = []
        for request in requests:
            try:
                results.append(model.score(_parse(request), query))
            except (MalformedError, TooLargeError) as fault:
                results.append(ErrorAnswer(Fault(fault.code, str(fault))))
        return results

    def predict(
        self,
        site: str,
        events: Sequence[Mapping[str, Any]],
        *,
        top: int = 5,
        horizon: int = 0,
        **options: Unpack[SessionOptions],
    ) -> Prediction:
        """Predict the last of a session's page views. The keywords are the other fields of the request."""
        model = self._model
        return finish(
            model.site(site).predict(parse_session(session_body(events, top, horizon, options)), model.version)
        )

    def campaigns(self) -> Campaigns:
        return self._model.campaigns()

    def sites(self) -> Sites:
        return self._model.sites()

    def model(self) -> ModelInfo:
        return self._model.info()


def _parse(request: Document) -> BidRequest:
    return parse_request(finish(inflate(as_body(request), REQUEST_BYTES)))


def _query(selection: Selection) -> Query:
    return parse_query(query_string(selection).encode())
