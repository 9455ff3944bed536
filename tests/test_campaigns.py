import numpy as np
import pytest

from bidscore.scoring.model import Model
from bidscore.scoring.query import Query
from bidscore_training.campaigns import export, labelling
from bidscore_training.campaigns.labelling import label_visits
from bidscore_training.embeddings.checkpoint import Checkpoint
from bidscore_training.logs.workspace import workspace
from bidscore_training.simulate.web import Web
from bidscore_training.simulate.world import SCALES
from tests.support import refusal, run_json, succeed, write_csv

HEADER = "campaign,domain,converted"
RATES = {"motordaily.example": (200, 800), "traveldaily.example": (20, 1980), "only-in-examples.example": (300, 700)}


def rows(campaign, rates=RATES):
    return [(campaign, key, label) for key, (yes, no) in rates.items() for label in [1] * yes + [0] * no]


def train(store, path, *flags):
    succeed("train", "campaigns", "--examples", path, "--artifacts", store.root, *flags)
    return Model.open(store).bids


def score(model, key, campaign):
    (ranking,) = model.rank([key], Query(campaigns=(campaign,)))
    return ranking.scores[0]


def test_new_visitors_are_ranked_well_and_not_too_well(trained, tmp_path, capsys):
    web = Web.make(SCALES["small"].domains, 12, np.random.default_rng(0))
    for name, table in zip(("visits", "conversions"), web.browse(0, 3000, np.random.default_rng(9)), strict=True):
        write_csv(tmp_path / name, ",".join(table.column_names), zip(*table.to_pydict().values(), strict=True))
    with workspace() as space:
        found = list(label_visits(space, [tmp_path / "visits"], [tmp_path / "conversions"], "7d"))
    rates = [
        dict(zip(c.keys, zip(c.positives.astype(int), c.negatives.astype(int), strict=True), strict=True))
        for c in found[:4]
    ]
    examples = write_csv(
        tmp_path / "test.csv",
        HEADER,
        [r for c, each in zip(found, rates, strict=False) for r in rows(c.campaign, each)],
    )
    result = run_json(capsys, "evaluate", "campaigns", "--examples", examples, "--artifacts", trained.root)
    assert 0.72 < result["mean_auc"] < 0.86
    assert 4 < result["mean_lift_at_1"] < 14
    model = Model.open(trained).bids
    expected = sum(
        model.probabilities(c.keys)[:, model.columns[c.campaign]] @ (c.positive_weight + c.negative_weight)
        for c in found
    )
    assert expected / sum(c.positives.sum() for c in found) == pytest.approx(1, abs=0.12)


def test_probability_lift_and_percentile_mean_what_they_say(store, tmp_path):
    model = train(store, write_csv(tmp_path / "a.csv", HEADER, rows("new")))
    for key, probability, percentile in zip(RATES, (0.2, 0.01, 0.3), (62.5, 25, 87.5), strict=True):
        found = score(model, key, "new")
        assert found.probability == pytest.approx(probability, rel=0.1)
        assert found.lift == pytest.approx(found.probability / 0.13, rel=1e-4)
        assert found.percentile == percentile


def test_negative_sampling_is_corrected_alike_by_flag_and_by_weight(store, tmp_path, capsys):
    weighted = write_csv(tmp_path / "b.csv", HEADER + ",weight", [(*row, 1 if row[2] else 100) for row in rows("b")])
    train(store, write_csv(tmp_path / "a.csv", HEADER, rows("a")), "--negative-rate", 0.01)
    model = train(store, weighted)
    by_flag, by_weight = (score(model, "motordaily.example", name).probability for name in "ab")
    assert by_flag == by_weight == pytest.approx(200 / 80_200, rel=0.05)
    both = ("--examples", weighted, "--negative-rate", 0.5, "--artifacts", store.root)
    assert "give one of them" in refusal(capsys, "train", "campaigns", *both)


def test_each_basis_is_the_first_that_applies(store, tmp_path):
    model = train(store, write_csv(tmp_path / "a.csv", HEADER, rows("new")))
    keys = ["motordaily.example", "only-in-examples.example", "a.b.motordaily.example", "rallyengine.example", None]
    known, seen, child, spelt, nothing = model.rank(keys, Query(top=99))
    assert [(each.basis, each.matched) for each in (known, seen, child, spelt, nothing)] == [
        ("embedding", keys[0]), ("examples", keys[1]), ("parent", keys[0]), ("name", None), ("none", None),
    ]  # fmt: skip
    assert child.scores == known.scores
    assert next(each.campaign for each in spelt.scores if each.campaign != "new") == "tyres"
    assert [(each.campaign, each.lift) for each in nothing.scores] == [(name, 1) for name in model.names]


def test_an_unseen_domain_never_reads_another_domains_rows(world, tmp_path, store):
    tiny = ("--buckets", 7, "--rows", 50, "--dimension", 8, "--epochs", 1, "--fresh", "--artifacts", store.root)
    succeed("train", "embeddings", world / "visits.csv", *tiny)
    model = train(store, write_csv(tmp_path / "a.csv", HEADER, rows("new")), "--no-names")
    for ranking in model.rank([f"unseen{number}.example" for number in range(100)], Query()):
        assert (ranking.basis, {each.lift for each in ranking.scores}) == ("none", {1})


def test_adding_a_campaign_changes_no_other_campaigns_scores(store, tmp_path):
    keys = ["motordaily.example", "shop.motordaily.example", "x.shop.motordaily.example", "only-in-examples.example"]
    before = Model.open(store).bids
    after = train(store, write_csv(tmp_path / "a.csv", HEADER, rows("zz", RATES | {keys[1]: (50, 50)})))
    assert after.names == [*before.names, "zz"]
    np.testing.assert_allclose(after.probabilities(keys)[:, :-1], before.probabilities(keys), rtol=1e-5)
    assert len({store.manifest(version).bids.embedding.id for version in store.version_names()}) == 1
    assert "shop" in store.manifest().sites


def test_absent_campaigns_are_refitted_when_the_embeddings_move(store, world, tmp_path):
    other = ("--fresh", "--buckets", 9000, "--rows", 5000, "--dimension", 16, "--seed", 5)
    succeed("train", "embeddings", world / "visits.csv", *other, "--artifacts", store.root)
    model = train(store, write_csv(tmp_path / "a.csv", HEADER, rows("new")))
    assert score(model, "motordaily.example", "tyres").lift > 4
    assert score(model, "motordaily.example", "cruises").lift < 1


def test_the_papers_head_and_its_baseline_are_available(store, tmp_path):
    train(store, write_csv(tmp_path / "a.csv", HEADER, rows("counted")), "--head", "one-hot")
    model = train(store, write_csv(tmp_path / "b.csv", HEADER, rows("embedded")), "--head", "embedding")
    neighbour, stranger = "enginedaily.example", "recipedaily.example"
    assert score(model, neighbour, "counted") == score(model, stranger, "counted")
    assert score(model, neighbour, "embedded") != score(model, stranger, "embedded")
    assert {each.summary.name: each.metrics["sparse_penalty"] for each in store.manifest().bids.campaigns}[
        "embedded"
    ] is None


def test_sparse_and_dense_rows_hold_the_same_weights(store, tmp_path, monkeypatch):
    path = write_csv(tmp_path / "a.csv", HEADER, rows("new"))
    keys, found = [*RATES, *Checkpoint(store).snapshot()[1]], []
    for share in (0, 2):
        monkeypatch.setattr(export, "_DENSE_FROM", share)
        found.append(train(store, path).probabilities(keys))
    np.testing.assert_array_equal(*found)


def test_a_small_campaign_is_skipped_and_the_others_publish(store, tmp_path, capsys):
    path = write_csv(tmp_path / "a.csv", HEADER, rows("big") + rows("small", {"a.example": (3, 500)}))
    result = run_json(capsys, "train", "campaigns", "--examples", path, "--artifacts", store.root)
    assert result["skipped"] == {"small": "it has 3 positive examples and needs 10"}
    assert "big" in Model.open(store).bids.names


def test_an_export_that_disagrees_with_the_trainer_is_not_published(store, tmp_path, monkeypatch, capsys):
    entries, before = export._entries, store.version_names()
    monkeypatch.setattr(export, "_entries", lambda *given: (entries(*given)[0], entries(*given)[1] + 0.1))
    path = write_csv(tmp_path / "a.csv", HEADER, rows("new"))
    assert "disagree" in refusal(capsys, "train", "campaigns", "--examples", path, "--artifacts", store.root)
    assert store.version_names() == before


def labelled(tmp_path, visits, conversions, exclude=()):
    day = 86_400
    paths = [
        write_csv(tmp_path / name, f"visitor,timestamp,{name}", [(who, when * day, what) for who, when, what in table])
        for name, table in (("domain", visits), ("campaign", conversions))
    ]
    with workspace() as space:
        return {counts.campaign: counts for counts in label_visits(space, paths[:1], paths[1:], "7d", exclude)}


def test_a_visit_is_positive_only_before_a_conversion_within_a_closed_window(tmp_path):
    visits = [("a", 1, "early.example"), ("a", 3, "edge.example"), ("a", 9, "twice.example"), ("a", 9, "twice.example")]
    visits += [
        ("a", 12, "after.example"),
        ("b", 9, "other.example"),
        ("b", 14, "open.example"),
        ("b", 20, "open.example"),
    ]
    visits += [("a", 9, "shop.brand.example")]
    found = labelled(tmp_path, visits, [("a", 10, "x"), ("a", 11, "x"), ("a", 10, "y")], ["x=brand.example"])
    x = found["x"]
    assert dict(zip(x.keys, zip(x.positives, x.negatives, x.converters, strict=True), strict=True)) == {
        "after.example": (0, 1, 0),
        "early.example": (0, 1, 0),
        "edge.example": (1, 0, 1),
        "other.example": (0, 1, 0),
        "twice.example": (2, 0, 1),
    }
    assert "shop.brand.example" in found["y"].keys


def test_negatives_are_sampled_to_sixty_for_each_positive_at_the_true_base_rate(tmp_path):
    visits = [(at + 1, 1, f"d{at % 50}.example") for at in range(20_000)]
    counts = labelled(tmp_path, visits, [(at + 1, 2, "x") for at in range(20)] + [("late", 30, "x")])["x"]
    assert counts.negatives.sum() == pytest.approx(1200, rel=0.1)
    assert counts.base_rate == pytest.approx(0.001)


def test_large_campaigns_are_capped_and_labelled_a_few_at_a_time(tmp_path, monkeypatch):
    visits = [(at + 1, 1, f"d{at % 50}.example") for at in range(20_000)]
    conversions = [(at + 1, 2, "xyz"[at % 3]) for at in range(300)] + [("late", 30, "x")]
    monkeypatch.setattr(labelling, "MOST_NEGATIVES", 1000)
    together = labelled(tmp_path, visits, conversions)
    monkeypatch.setattr(labelling, "_EXAMPLES_AT_ONCE", 1000)
    apart = labelled(tmp_path, visits, conversions)
    assert list(apart) == ["x", "y", "z"]
    for name, counts in apart.items():
        assert counts.cells.tolist() == together[name].cells.tolist()
        assert (counts.negatives.sum(), counts.base_rate) == (pytest.approx(1000, rel=0.1), pytest.approx(0.005))
