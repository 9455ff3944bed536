"""The compiled scorer is held to ONNX Runtime, and trusts nothing that a file or a request says."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import to_builtins
from msgspec.structs import replace as msgspec_replace
from pyarrow import parquet
from scipy.special import logit

from bidscore.errors import BidscoreError, StoreError
from bidscore.features.request import parse_request
from bidscore.scorer import Scorer
from bidscore.scoring import model as model_module
from bidscore.scoring.compiled._scorer import INSTRUCTIONS
from bidscore.scoring.compiled.engine import CompiledEngine
from bidscore.scoring.compiled.tables import VectorWeights, load_tables
from bidscore.scoring.model import Model
from bidscore.scoring.query import Query, parse_query
from bidscore.store import files
from bidscore.store.versions import Store
from bidscore_training.campaigns import export
from bidscore_training.campaigns import tables as table_building
from bidscore_training.simulate.impressions import Impressions
from bidscore_training.simulate.web import Web
from tests.support import bid, succeed, write_csv

RELEASE = Path(__file__).parent / "data" / "store_v1"
RULES = """
campaigns.tyres-display = {value = 0.25, max_cpm = 4.0, blocked = ["enginedaily.example"]}
campaigns.cruises-display = {paused = true}
campaigns.'é "quoted"' = {base_cpm = 2.0}
"""
KNOWN = ["motordaily.example", "traveldaily.example", "enginedaily.example", "only-here.example", "a.only-here.example"]
DOMAINS = st.one_of(
    st.sampled_from(
        [*KNOWN, "", "b.a.only-here.example", "x.motordaily.example", "app:com.acme.game", "WWW.MotorDaily.example"]
    ),
    st.from_regex(r"(motor|recipe)?[a-z0-9-]{1,40}\.(example|co\.uk)", fullmatch=True),
    st.text(max_size=8),
)
ODD = st.sampled_from([None, "", "Slot-1 ", "1.0", 7, 7.5, -1, "é", [], {}, True, "x" * 300])
SLOTS = st.fixed_dictionaries(
    {},
    optional={
        "w": st.sampled_from([300, 728, 0]) | ODD,
        "h": st.sampled_from([250, 90]) | ODD,
        "pos": st.sampled_from([0, 1, 3]) | ODD,
        "format": st.just([{"w": 320, "h": 50}]) | ODD,
    },
)
IMPS = st.fixed_dictionaries(
    {},
    optional={
        "id": ODD,
        "tagid": st.sampled_from(["slot-1", "slot-4", "SLOT-5"]) | ODD,
        "bidfloor": st.floats(0, 3) | ODD,
        "banner": SLOTS,
        "video": SLOTS,
    },
)
GEO = st.fixed_dictionaries(
    {}, optional={"country": st.sampled_from(["DEU", "us", "FRA"]) | ODD, "utcoffset": st.sampled_from([60, -300, 7])}
)
REQUESTS = st.fixed_dictionaries(
    {"id": st.text(min_size=1, max_size=5) | st.integers(0, 99), "imp": st.lists(IMPS, min_size=1, max_size=3)},
    optional={
        "site": st.fixed_dictionaries({"domain": DOMAINS}),
        "device": st.fixed_dictionaries({"devicetype": st.sampled_from([2, 4]) | ODD, "geo": GEO}),
    },
) | st.just(bid(app={"bundle": "com.acme.game"}))


@pytest.fixture(scope="module")
def stores(tmp_path_factory):
    """A released store, one with an embedding and both kinds of campaign, and the same with no embedding."""
    folder, random = tmp_path_factory.mktemp("compiled"), np.random.default_rng(0)
    parquet.write_table(Impressions.make(Web.make(130, 0, random), 5, random).draw(200_000, random), folder / "log")
    rates = dict(zip(KNOWN, (0.3, 0.02, 0.1, 0.2, 0.01), strict=True))
    rows = [('é "quoted"', key, int(random.random() < rate)) for key, rate in rates.items() for _ in range(300)]
    examples = write_csv(
        folder / "examples.csv", "campaign,domain,converted", [*rows, *[("flat", KNOWN[0], at % 2) for at in range(40)]]
    )
    (folder / "rules.toml").write_text(RULES, encoding="utf-8")
    shutil.copytree(RELEASE, folder / "mixed")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(export, "_MIN_CAMPAIGNS_FOR_BUSY", 1)
        patch.setattr(export, "_MAX_BUSY_LOGITS", 200)
        patch.setattr(table_building, "_MIN_DENSE_WEIGHTS", 5)
        for name in ("mixed", "spelling"):
            store = ("--artifacts", folder / name)
            succeed("train", "campaigns", "--impressions", folder / "log", "--goal", "click", *store)
            succeed("train", "campaigns", "--examples", examples, *store)
            succeed("rules", "set", folder / "rules.toml", *store)
        succeed("seed", "seeded", "--domain", KNOWN[0], "--artifacts", folder / "mixed")
    return {"released": Store(RELEASE), "mixed": Store(folder / "mixed"), "spelling": Store(folder / "spelling")}


@pytest.fixture(scope="module", params=["released", "mixed", "spelling"])
def engines(stores, request):
    """The reference model, and a compiled engine for each set of instructions that this processor has."""
    reference = Model.open(stores[request.param], engine="onnxruntime")
    tables = load_tables(stores[request.param], reference.manifest.bids)
    return reference, [
        CompiledEngine(tables, reference.manifest, reference.pricings, None, each) for each in INSTRUCTIONS
    ]


def assert_same_scores(found, expected):
    assert [each["lift"] for each in found] == pytest.approx([each["lift"] for each in expected], rel=3e-5)
    assert found == sorted(found, key=lambda each: (-each["lift"], each["campaign"]))
    by_name = {each["campaign"]: each for each in expected}
    for score in found:
        other = by_name[score["campaign"]]
        assert score.keys() == other.keys()
        for name in score.keys() & {"probability", "lift", "cpm"}:
            assert score[name] == pytest.approx(other[name], rel=3e-5)
        assert score["percentile"] == pytest.approx(other["percentile"], abs=1)


@settings(max_examples=150)
@given(REQUESTS, st.data())
def test_every_answer_is_that_of_onnx_runtime(engines, document, data):
    reference, compiled = engines
    names = st.lists(st.sampled_from([*reference.columns, "unknown"]), min_size=1, unique=True).map(tuple)
    query = data.draw(
        st.builds(
            Query,
            top=st.none() | st.integers(1, 12),
            campaigns=st.none() | names,
            min_percentile=st.sampled_from([0.0, 0.0, 33.333]),
            context=st.sampled_from([True, True, False]),
            at=st.integers(-(10**6), 2 * 10**9).map(float),
            per_imp=st.booleans(),
            exchange=st.sampled_from([None, "northx", "NorthX "]),
            ignored=st.sampled_from([(), ('"',)]),
        )
    )
    request = parse_request(json.dumps(document).encode())
    for engine in compiled:
        found, expected = (json.loads(each.answer(request, query).json) for each in (engine, reference.scorer))
        for own, other in zip([found, *found.get("imps", ())], [expected, *expected.get("imps", ())], strict=True):
            assert_same_scores(own.pop("scores"), other.pop("scores"))
        assert found == expected


@pytest.fixture(scope="module", params=["released", "mixed", "spelling"])
def scorer(stores, request):
    return Scorer(stores[request.param].root)


@given(REQUESTS, st.booleans(), st.integers(0, 2 * 10**9))
def test_the_parts_of_an_explanation_sum_to_the_served_logit(scorer, document, context, at):
    query = {"top": 99, "context": context, "at": at, "per_imp": True}
    plain = scorer.score(document, **query)
    explained = scorer.score(document, explain=True, **query)
    for own, served in zip([explained, *explained.imps], [plain, *plain.imps], strict=True):
        assert [msgspec_replace(score, parts=None) for score in own.scores] == served.scores
        logits = [logit(score.probability) for score in served.scores]
        assert [sum(score.parts.values()) for score in own.scores] == pytest.approx(logits, abs=2e-4)


def test_a_fields_part_is_what_the_field_adds(stores):
    scorer = Scorer(stores["spelling"].root)
    above, below = (
        scorer.score(bid(imp=[{"banner": {"pos": pos}}]), campaigns=["tyres-display"], at=0, explain=True).scores[0]
        for pos in (1, 3)
    )
    gap = logit(above.probability) - logit(below.probability)
    assert gap > 0.2
    assert above.parts["position"] - below.parts["position"] == pytest.approx(gap, abs=1e-3)


def test_every_kind_of_key_is_matched_as_onnx_runtime_matches_it(engines):
    reference, compiled = engines
    keys = [
        None,
        "app:com.acme.game",
        *(prefix + key for key in [*KNOWN, "unseen.example"] for prefix in ("", "b.", "c.b.")),
    ]
    for found, expected in zip(
        *(each.rank(keys, Query(top=99)) for each in (compiled[-1], reference.scorer)), strict=True
    ):
        assert (found.matched, found.basis) == (expected.matched, expected.basis)
        assert_same_scores(to_builtins(found.scores), to_builtins(expected.scores))


@given(
    st.lists(st.sampled_from(["tyres", "boats", "cruises", "tyre", "", " boats", "%62oats", "boats&x=1"]), max_size=5)
)
def test_a_list_of_names_is_read_alike_the_quick_way_and_the_long_way(names):
    scorer, request = Model.open(Store(RELEASE)).scorer, parse_request(json.dumps(bid()).encode())
    text = f"campaigns={','.join(names)}".encode()

    def outcome(score):
        try:
            answer = score().decoded()
        except BidscoreError as fault:
            return str(fault)
        return sorted(each.campaign for each in answer.scores), answer.unknown_campaigns

    assert outcome(lambda: scorer.answer_query_string(request, text)) == outcome(
        lambda: scorer.answer(request, parse_query(text))
    )


def many_campaigns(stores, count, dimension, seed):
    """Random weights on the embedding for this many campaigns, which differ in nothing else."""
    model = Model.open(stores["released"])
    tables, random = load_tables(stores["released"], model.manifest.bids), np.random.default_rng(seed)
    first = model.manifest.campaigns()[0]
    campaigns = [
        msgspec_replace(first, summary=msgspec_replace(first.summary, name=f"c{at:04}")) for at in range(count)
    ]
    manifest = msgspec_replace(model.manifest, bids=msgspec_replace(model.manifest.bids, campaigns=campaigns))
    rows = random.normal(0, 0.3, (400, dimension)).astype(np.float32)
    # Many campaigns are nearly alike, so that low precision alone would misorder them.
    weights = random.normal(0, 1, (count // 10 + 1, dimension)).repeat(10, axis=0)[:count] + random.normal(
        0, 1e-3, (count, dimension)
    )
    no_weights = tables.domains._replace(keys=np.empty(0, np.uint64), starts=np.zeros(1, np.int32))
    return manifest, replace(
        tables,
        embedding=tables.embedding._replace(shared_rows=rows, gram_rows=rows, finished_vectors=rows[:0]),
        features=no_weights,
        domains=no_weights,
        busy_logits=np.zeros((0, count), np.float32),
        mixing=np.zeros((0, count), np.float32),
        vector_weights=VectorWeights.of(weights.astype(np.float32)),
        percentiles=tables.percentiles[:1].repeat(count, axis=0),
        percentile_grid=tables.percentile_grid[:, :1].repeat(count, axis=1),
        **{
            name: getattr(tables, name)[:, :1].repeat(count, axis=1)
            for name in ("slopes", "shifts", "caps", "scales", "floors")
        },
    )


@pytest.mark.parametrize(("count", "dimension"), [(1000, 128), (333, 37), (17, 1024)])
@pytest.mark.parametrize("instructions", INSTRUCTIONS)
def test_screening_never_loses_one_of_the_best(stores, count, dimension, instructions):
    manifest, tables = many_campaigns(stores, count, dimension, 0)
    engine = CompiledEngine(tables, manifest, {}, None, instructions)
    keys = [*KNOWN, *(f"unseen{at}.example" for at in range(25)), None]
    everything = engine.rank(keys, Query(top=count))
    for top in (1, 10, 64):
        assert [each.scores for each in engine.rank(keys, Query(top=top))] == [each.scores[:top] for each in everything]


def test_numbers_of_any_size_are_written_with_six_digits(stores):
    manifest, tables = many_campaigns(stores, 120, 8, 0)
    lifts = np.float32(10.0 ** np.arange(-11, 13)[:, None] * [1, 1.2345678, 2.5, 9.999994, 9.999996]).ravel()
    tables = replace(tables, scales=tables.scales * 0, floors=np.tile(1 / lifts, (3, 1)))
    (ranking,) = CompiledEngine(tables, manifest, {}, None).rank([KNOWN[0]], Query(top=120))
    found = {score.campaign: score.lift for score in ranking.scores}
    assert [found[name] for name in sorted(found)] == [float(f"{1 / float(each):.6g}") for each in 1 / lifts]


@pytest.mark.parametrize("name", ["released", "mixed", "spelling"])
def test_damaged_tables_give_well_formed_answers_and_reach_no_other_memory(stores, name):
    model, random = Model.open(stores[name]), np.random.default_rng(0)
    whole = load_tables(stores[name], model.manifest.bids)
    request = parse_request(json.dumps(bid(imp=[{"tagid": "slot-1", "banner": {"w": 300, "h": 250}}])).encode())

    def damaged(value):
        if isinstance(value, np.ndarray):
            garbage = np.frombuffer(random.bytes(value.nbytes), value.dtype).reshape(value.shape)
            return np.where(random.random(value.shape) < 0.3, garbage, value)
        return type(value)(*map(damaged, value)) if hasattr(value, "_fields") else value

    for _ in range(40):
        tables = replace(
            whole, **{field: damaged(value) for field, value in vars(whole).items() if random.random() < 0.4}
        )
        engine = CompiledEngine(tables, model.manifest, model.pricings, None)
        for query in (Query(top=2), Query(campaigns=tuple(model.columns) * 3), Query(min_percentile=5)):
            assert len(engine.answer(request, query).decoded().scores) <= len(model.columns)
            assert len(engine.rank([*KNOWN, "motorzz.example"], query)) == len(KNOWN) + 1


def test_a_table_of_the_wrong_size_is_refused(stores):
    model = Model.open(stores["mixed"])
    tables = load_tables(stores["mixed"], model.manifest.bids)
    for short in (
        {"slopes": tables.slopes[:2]},
        {"features": tables.features._replace(starts=tables.features.starts[:-1])},
    ):
        with pytest.raises(ValueError, match="should be"):
            CompiledEngine(replace(tables, **short), model.manifest, {}, None)


def test_a_kernel_that_disagrees_with_the_recorded_answers_does_not_load(stores, monkeypatch):
    monkeypatch.setattr(
        model_module, "load_tables", lambda *given: replace(tables := load_tables(*given), scales=tables.scales * 2)
    )
    with pytest.raises(StoreError, match="fails its own check"):
        Model.open(stores["mixed"])


def test_without_the_kernel_onnx_runtime_scores_and_says_why(stores, monkeypatch):
    assert (Scorer(RELEASE).model().engine, Scorer(RELEASE).model().engine_note) == ("compiled", None)
    monkeypatch.setattr(model_module, "COMPILED_SCORER_FAULT", "no such module")
    scorer = Scorer(RELEASE)
    assert (scorer.model().engine, len(scorer.score(bid()).scores)) == ("onnxruntime", 3)
    assert "install a C compiler" in scorer.model().engine_note
    with pytest.raises(BidscoreError, match="--engine compiled: the compiled scorer cannot be loaded"):
        Model.open(stores["released"], engine="compiled")


def test_threads_that_share_a_scorer_get_their_own_answers(stores):
    scorer = Scorer(stores["mixed"].root)
    requests = [bid(f"x.{domain}", imp=[{"tagid": f"Slot-{at}"}] * 3) for at in range(200) for domain in KNOWN]

    def score(request):
        return scorer.score(request, per_imp=True, at=0)

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(score, requests)) == list(map(score, requests))


def test_a_reload_reads_only_the_parts_that_changed(stores, monkeypatch):
    store, read = stores["mixed"], []
    *_, before, _, latest = store.history()
    earlier = Model.open(store, before)
    monkeypatch.setattr(files, "verify", lambda folder, _: read.append(folder.name))
    Model(store, store.manifest(latest), earlier=earlier)
    assert read == [store.manifest(latest).bids.heads.id]


def test_numpy_values_are_scored_and_other_objects_are_refused():
    scorer = Scorer(RELEASE)
    plain, numpy = (bid(id=kind(7), device={"devicetype": kind(4)}) for kind in (int, np.int64))
    assert scorer.score(numpy, at=0) == scorer.score(plain, at=0)
    with pytest.raises(BidscoreError, match="it holds a PosixPath"):
        scorer.score(bid(ext=Path()))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (b"campaign=tyres&&top=2&x&campaign=b", Query(top=2, ignored=("campaign", "x"))),
        (b"campaigns=a,b,a&campaigns=+c%2Cb,", Query(campaigns=("a", "b", "c"))),
        (b"c%61mpaigns=%C3%A9+x,,b&per_imp=true", Query(campaigns=("é x", "b"), per_imp=True)),
    ],
)
def test_a_query_is_read_however_it_is_escaped_and_unknown_names_are_listed(text, expected):
    assert parse_query(text) == expected
