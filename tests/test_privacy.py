import copy
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import SMALL_TABLES, bid, serving, succeed

MARK = "zq7secret"
FIELDS = (
    "user.id user.buyeruid user.eids user.geo.zip user.ext.consent device.ifa device.ip device.ipv6 device.ua "
    "device.didsha1 device.macmd5 device.geo.lat device.geo.city device.sua.model source.tid regs.ext.gpp ext.id "
    "site.ref site.search site.keywords site.ext.user site.publisher.id"
)
SECRETS = st.text(max_size=8).map(lambda text: MARK + text)


@pytest.fixture(scope="module")
def server(trained, tmp_path_factory):
    with serving(trained.root, tmp_path_factory.mktemp("server")) as running:
        yield running


@given(st.dictionaries(st.sampled_from(FIELDS.split()), SECRETS | st.lists(SECRETS, min_size=1), min_size=1), SECRETS)
def test_no_identifying_field_changes_a_score_or_comes_back(server, values, path):
    plain = bid(site={"page": "https://motordaily.example/"})
    request = copy.deepcopy(plain)
    request["site"]["page"] = f"https://{MARK}:{MARK}@motordaily.example/{path}?user={path}"
    for field, value in values.items():
        *above, name = field.split(".")
        place = request
        for step in above:
            place = place.setdefault(step, {})
        place[name] = value
    post = server.client.post
    assert post("/v1/score", json=request).json() == post("/v1/score", json=plain).json()
    answers = [
        post("/v1/score", json=request | {"imp": values}),
        post("/v1/score", content=json.dumps(request)[:-1]),
        post("/v1/score/batch", json={"requests": [request, values]}),
        post("/v1/sites/shop/predict", json={"events": [{"page": "/", "dwell_seconds": path}], **values}),
        post(f"/{MARK}", json=request),
        server.client.get("/metrics"),
    ]
    assert [answer.status_code for answer in answers] == [400, 400, 200, 400, 404, 200]
    assert MARK not in "".join(answer.text for answer in answers) + server.log_path.read_text()


def test_no_visitor_id_or_path_reaches_the_store_or_the_output(world, tmp_path, capsys):
    for name in ("visits", "conversions", "events"):
        header, *lines = (world / f"{name}.csv").read_text().splitlines()
        lines = [MARK + line.replace(".example", f".example/{MARK}") for line in lines[:20_000]]
        if name == "events":
            lines = [*lines[:2000], f"{MARK}1,2025-03-04 00:00:00,/account/{MARK},0"]
        (tmp_path / name).write_text("\n".join([header, *lines]))
    store = ("--artifacts", tmp_path / "store")
    succeed("train", "embeddings", tmp_path / "visits", *SMALL_TABLES, *store)
    succeed("train", "campaigns", "--visits", tmp_path / "visits", "--conversions", tmp_path / "conversions", *store)
    succeed("train", "clickgraph", tmp_path / "events", "--site", "shop", "--epochs", 1, "--threads", 1, *store)
    stored = b"".join(path.read_bytes() for path in (tmp_path / "store").rglob("*") if path.is_file())
    assert b"motordaily.example" in stored
    assert b"/pricing" in stored
    assert MARK.encode() not in stored
    assert MARK not in "".join(capsys.readouterr())
