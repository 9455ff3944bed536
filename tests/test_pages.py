"""The page at / and the report, in headless Chromium, with names that would run if they were read as markup."""

import json
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from bidscore.scorer import Scorer
from bidscore.store.versions import Store
from tests.support import bid, run_json, serving, succeed, write_csv

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
CAMPAIGN, PAGE = '</script><img src=x onerror="window.hit=1"><!--', "/<img src=x onerror=window.hit=1>"
PHONE = {"width": 360, "height": 740}

pytestmark = [pytest.mark.skipif(not CHROMIUM, reason="no Chromium is on PATH"), pytest.mark.xdist_group("pages")]


@pytest.fixture(scope="module")
def marked(trained, world, tmp_path_factory):
    folder = tmp_path_factory.mktemp("marked")
    store = Store(shutil.copytree(trained.root, folder / "store"))
    rates = (("motordaily.example", 400), ("traveldaily.example", 10))
    rows = [(CAMPAIGN, domain, int(at < yes)) for domain, yes in rates for at in range(1000)]
    examples = write_csv(folder / "examples.csv", "campaign,domain,converted", rows)
    (folder / "events.csv").write_text((world / "events.csv").read_text().replace("/pricing", PAGE))
    succeed("train", "campaigns", "--examples", examples, "--artifacts", store.root)
    succeed("seed", "knives", "--domain", "recipedaily.example", "--artifacts", store.root)
    flags = ("--site", "shop", "--epochs", 3, "--threads", 1, "--force", "--artifacts", store.root)
    succeed("train", "clickgraph", folder / "events.csv", *flags)
    succeed("report", "--output", folder / "report.html", "--examples", examples, "--artifacts", store.root)
    return store


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        expect.set_options(timeout=30_000)
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=QUIET)


@pytest.fixture
def visit(browser):
    """Opens a page, and afterwards checks that it ran no markup, had no error and asked nobody else for anything."""
    page, faults, asked, own = browser.new_page(viewport=PHONE), [], [], []
    page.on("pageerror", faults.append)
    page.on("console", lambda message: "Content Security Policy" in message.text and faults.append(message.text))
    page.on("request", lambda request: asked.append(request.url))

    def opened(url):
        own.append(url)
        page.goto(url)
        return page

    yield opened
    assert (faults, page.evaluate("window.hit"), page.locator("img").count()) == ([], None, 0)
    assert [url for url in asked if not url.startswith((*own, "data:"))] == []
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
    page.close()


@pytest.fixture(scope="module")
def server(marked, tmp_path_factory):
    with serving(marked.root, tmp_path_factory.mktemp("server")) as running:
        yield running


@pytest.fixture
def report(visit, marked):
    return visit((marked.root.parent / "report.html").as_uri())


def first_cells(place):
    return place.locator("tbody td:first-child").all_inner_texts()


def test_a_domain_is_scored_by_keyboard_alone(visit, server):
    page = visit(server.url)
    for key in ("Tab", "Tab", *"a.motordaily.example", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("#scores")).to_contain_text("scored as its parent, motordaily.example")
    expected = server.client.post("/v1/score?top=20", json=bid()).json()["scores"]
    names = [each["campaign"].replace("knives", "knives (estimated)") for each in expected]
    assert first_cells(page.locator("#scores")) == names
    assert CAMPAIGN in first_cells(page.locator("#scores"))


def test_a_pasted_request_shows_which_fields_were_read_or_what_is_wrong(visit, server):
    page = visit(server.url)
    page.fill("#bid", json.dumps(bid(device={"ip": "192.0.2.1", "geo": {"country": "USA"}}, **{PAGE: 1})))
    page.get_by_role("button", name="Score").click()
    expect(page.locator("#scores")).to_contain_text("Read: id, imp, site.domain, device.geo.country.")
    expect(page.locator("#scores")).to_contain_text(f"Skipped unread: device.ip, {PAGE}.")
    page.fill("#bid", '{"id": 1}')
    page.press("#bid", "Control+Enter")
    expect(page.get_by_role("alert")).to_contain_text("imp: is required")


def test_the_page_lists_the_fields_that_the_server_declares(visit, server):
    schemas = server.client.get("/openapi.json").json()["components"]["schemas"]

    def declared(name, prefix=""):
        for field, schema in schemas[name]["properties"].items():
            inner = next((each["$ref"].split("/")[-1] for each in schema["anyOf"] if "$ref" in each), None)
            yield from declared(inner, f"{prefix}{field}.") if inner else [prefix + field]

    assert sorted(visit(server.url).evaluate("READ")) == sorted(declared("BidRequest"))


def test_walking_through_a_site_moves_the_predictions(visit, server):
    page = visit(server.url)
    shown = page.locator("#prediction")
    shown.get_by_role("button", name=PAGE).press("Enter")
    expect(shown.locator("strong")).to_have_text(PAGE)
    expect(shown.get_by_role("button").first).to_be_focused()
    before = shown.locator("dd").all_inner_texts()
    page.fill("#dwell", "90")
    with page.expect_response("**/predict") as caught:
        shown.get_by_role("button", name="/demo").click()
    assert caught.value.request.post_data_json["events"][1] == {"page": PAGE, "dwell_seconds": 90, "converted": False}
    expect(shown.locator("dd").first).to_contain_text(f"{100 * caught.value.json()['form_fill']['probability']:.3g}%")
    assert all(a != b for a, b in zip(before, shown.locator("dd").all_inner_texts(), strict=True))
    page.get_by_role("button", name="Back").click()
    expect(shown.locator("dd")).to_have_text(before, use_inner_text=True)


def test_the_page_asks_for_an_api_key(visit, marked, tmp_path):
    (tmp_path / "keys").write_text("secret\n")
    with serving(marked.root, tmp_path, api_keys=tmp_path / "keys") as guarded:
        page = visit(guarded.url)
        for key, said in (("wrong", "That API key was refused"), ("secret", marked.current())):
            page.fill("#key", key)
            page.press("#key", "Enter")
            expect(page.locator("#model")).to_contain_text(said)
        expect(page.locator("#prediction")).to_contain_text("Form fill")
        assert "secret" not in page.url


def test_the_reports_figures_are_those_of_training_and_of_evaluate(report, marked, capsys):
    later = ("--examples", marked.root.parent / "examples.csv", "--artifacts", marked.root)
    tyres = next(each.summary for each in marked.manifest().bids.campaigns if each.summary.name == "tyres")
    for name, auc in ((CAMPAIGN, run_json(capsys, "evaluate", "campaigns", *later)["mean_auc"]), ("tyres", tyres.auc)):
        report.fill("#filter", name[:5].upper())
        report.locator("#campaigns").get_by_role("button").click()
        expect(report.locator("#campaign h2")).to_have_text(name)
        value, low, _, high = report.locator("#campaign dd").first.inner_text().split()
        assert float(low) < float(value) == pytest.approx(auc, abs=0.001)
        assert 0.01 < float(high) - float(low) < 0.15
        assert report.locator("#campaign svg").count() == 2
    best, worst = (first_cells(report.locator("#campaign table").nth(at)) for at in (0, 1))
    lifts = [
        Scorer(marked.root).score(bid(key), campaigns=["tyres"]).scores[0].lift for key in (best[0], best[-1], worst[0])
    ]
    assert lifts[0] > lifts[1] > 1 > lifts[2]


def test_the_report_shows_a_seeded_campaigns_seeds_and_calls_its_lifts_estimates(report):
    report.fill("#filter", "knives")
    report.locator("#campaigns").get_by_role("button").click()
    for words in ("Unproven", "Seeds: recipedaily.example.", "Estimated lift"):
        expect(report.locator("#campaign")).to_contain_text(words)


def test_the_map_searches_zooms_and_colours_by_the_servers_lift(report, marked):
    domains = report.locator("#domains")
    picture = lambda: domains.locator("canvas").screenshot()  # noqa: E731
    report.select_option("#colour", "tyres")
    domains.get_by_role("searchbox").fill("MotorDaily")
    domains.get_by_role("button", name="motordaily.example", exact=True).click()
    lift = Scorer(marked.root).score(bid(), campaigns=["tyres"]).scores[0].lift
    assert float(domains.locator("p").inner_text().split()[3][:-1]) == pytest.approx(lift, rel=0.07)
    assert sum(float(cell[:-1]) > 2 for cell in domains.locator("td + td").all_inner_texts()) >= 8
    pictures = [picture()]
    for act in (lambda: domains.locator("canvas").press("-"), lambda: report.select_option("#colour", "cruises")):
        act()
        pictures.append(picture())
    assert len(set(pictures)) == 3


def test_the_report_shows_what_leads_to_a_sites_form(report):
    site = report.locator(".site")
    pages, paths = (first_cells(site.locator("table").nth(at)) for at in (0, 1))
    assert (pages[0], PAGE in pages, "/careers" in pages) == ("/demo", True, False)
    assert all(path.endswith("/demo") for path in paths)
    assert f"/ → {PAGE} → /demo" in paths
    site.get_by_role("button", name=PAGE).click()
    expect(site.get_by_role("heading", name=PAGE)).to_be_visible()
