"""Exports the network as an ONNX graph that answers for a session's last view, and checks that graph."""

import io
import warnings
from pathlib import Path

import msgspec
import numpy as np
import onnx
import torch
from torch import Tensor, nn

from bidscore.features.history import FEATURE_NAMES, REVISIT_FEATURES
from bidscore.features.page_groups import LEVELS
from bidscore.features.session_context import ContextRows
from bidscore.scoring.session_state import CONTEXT_FILE
from bidscore.scoring.sessions import SiteModel
from bidscore_training.clickgraph.assess import Calibration, assess
from bidscore_training.clickgraph.batches import Sessions
from bidscore_training.clickgraph.evaluate import predict
from bidscore_training.clickgraph.folds import NEW_SESSION, Folds
from bidscore_training.clickgraph.model import ClickGraph, OutcomeInputs, ViewInputs
from bidscore_training.clickgraph.site import CountedSite
from bidscore_training.clickgraph.views import Views
from bidscore_training.graphs import OPSET, require_match

_OUTPUTS = ["form_fill", "dwell_seconds", "probabilities", "next_hidden", "next_cell"]
_MIN_EXTERNAL_BYTES = 256 * 1024  # a larger table gets a file of its own, which workers map and share
_CHECKED_LENGTHS = (1, 1, 2, 13, 40)


class LastView(nn.Module):
    """The network as it is served: it takes one session's next few views and its state, and predicts the last view."""

    node_rows: Tensor
    node_rates: Tensor

    def __init__(self, network: ClickGraph, site: CountedSite, calibration: Calibration) -> None:
        super().__init__()
        self.network = network
        self.calibration = calibration
        self.register_buffer("node_rows", torch.from_numpy(site.node_rows))
        self.register_buffer("node_rates", torch.from_numpy(site.rates[NEW_SESSION]))

    def forward(
        self,
        nodes: Tensor,
        history: Tensor,
        context: Tensor,
        hidden: Tensor,
        cell: Tensor,
        outcomes: Tensor,
        priors: Tensor,
        revisited: Tensor,
        revisit_ages: Tensor,
        revisit_features: Tensor,
    ) -> tuple[Tensor, ...]:
        views = ViewInputs(self.node_rows[nodes], self.node_rates[nodes], history, context[None])
        choices = OutcomeInputs(None, outcomes, None, priors, revisited, revisit_ages, revisit_features)
        outputs = self.network(views, choices, (hidden, cell))
        form_fill = self.calibration.probability(outputs.form_logit)
        return form_fill, self.network.seconds(outputs.dwell), outputs.outcome_logits.softmax(0), *outputs.state


@torch.no_grad()
def write_site(
    folder: Path, network: ClickGraph, site: CountedSite, context: dict[str, list[str]], calibration: Calibration
) -> None:
    """Write all that serving needs, and the pages' vectors for the report."""
    site.save(folder)
    (folder / CONTEXT_FILE).write_bytes(msgspec.json.encode(context))
    _write_graph(folder / "session.onnx", LastView(network, site, calibration).eval())
    vectors = np.zeros((site.map.rows.max() + 1, network.sizes.embedding), "<f4")
    page_rows = site.node_rows[site.page_nodes]
    vectors[site.map.rows[: len(page_rows)]] = network.embed(torch.from_numpy(page_rows)).numpy()
    vectors.tofile(folder / "page_embedding.bin")


def _write_graph(path: Path, module: LastView) -> None:
    hidden = module.network.sizes.hidden
    # Each input's example, and the name of its first axis if that varies.
    inputs = {
        "nodes": (torch.zeros(3, len(LEVELS), dtype=torch.long), "views"),
        "history": (torch.zeros(3, len(FEATURE_NAMES)), "views"),
        "context": (torch.zeros(2, dtype=torch.long), "fields"),
        "hidden": (torch.zeros(1, 1, hidden), None),
        "cell": (torch.zeros(1, 1, hidden), None),
        "outcomes": (torch.zeros(5, dtype=torch.long), "outcomes"),
        "priors": (torch.zeros(5), "outcomes"),
        "revisited": (torch.zeros(4, dtype=torch.long), "revisits"),
        "revisit_ages": (torch.zeros(4, dtype=torch.long), "revisits"),
        "revisit_features": (torch.zeros(4, REVISIT_FEATURES), "revisits"),
    }
    exported = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):  # it warns of every LSTM; `check_export` is the real test
        torch.onnx.export(
            module,
            tuple(example for example, _ in inputs.values()),
            exported,  # type: ignore[arg-type]
            input_names=list(inputs),
            output_names=_OUTPUTS,
            dynamic_axes={name: {0: axis} for name, (_, axis) in inputs.items() if axis},
            opset_version=OPSET,
            dynamo=False,
        )
    onnx.save_model(
        onnx.load_model_from_string(exported.getvalue()),
        path,
        save_as_external_data=True,
        all_tensors_to_one_file=False,
        size_threshold=_MIN_EXTERNAL_BYTES,
    )


def check_export(
    served: SiteModel, network: ClickGraph, site: CountedSite, context: dict[str, list[str]], calibration: Calibration
) -> None:
    """Random sessions go through training's inputs and torch, and through serving's inputs and ONNX Runtime."""
    views = _random_views(served, context)
    sessions = Sessions(views, Folds.of_new_sessions(views), site, ContextRows(context))
    trained = assess(network, sessions, np.arange(views.session_count), calibration=calibration).predictions
    exported = predict(served, views)
    require_match("form fill", exported.form_fill, trained.form_fill)
    require_match("the next page", exported.leaving, trained.leaving)
    if served.site.has_dwell:
        require_match("dwell", exported.dwell + 10, trained.dwell + 10)  # answers are rounded to 0.01 s


def _random_views(served: SiteModel, context: dict[str, list[str]]) -> Views:
    random = np.random.default_rng(0)
    popular = served.map.keys(served.map.popular[:8].tolist())
    keys = list(dict.fromkeys([*popular, *(key + "0" for key in popular[:3]), "/never/seen", "/nor/this"]))
    first = np.concatenate([np.arange(length) == 0 for length in _CHECKED_LENGTHS])
    is_timed = random.random(len(first)) < 0.8 * served.site.has_dwell
    return Views(
        keys,
        first,
        page=random.integers(len(keys), size=len(first)),
        converted=random.random(len(first)) < 0.3,
        dwell=np.where(is_timed, random.random(len(first)) * 99, np.nan),
        context={name: random.choice([*values, ""], len(_CHECKED_LENGTHS)) for name, values in context.items()},
    )
