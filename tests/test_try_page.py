"""The pages at / and /docs, in headless Chromium with every other host blocked.

Names in the store would run as script if a page read them as markup.
"""

import json
import math
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support import bid, copy_small_store, serving, succeed, wait_for, write_csv

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
PHONE = {"width": 360, "height": 740}
CAMPAIGN = '</script><img src=x onerror="window.hit=1"><!--'
DEAL = "<img src=x onerror=window.hit=1>"
PAGE = "/<img src=x onerror=window.hit=1>"
RULES = f"""
[campaigns.'{CAMPAIGN}']
value = 0.25
tiers = [{{min_percentile = 0, deal = "{DEAL}", segment = "drivers"}}]

[campaigns.cruises]
base_cpm = 2.0
paused = true
"""
SEEDED_CAMPAIGNS = 18
CAMPAIGNS = SEEDED_CAMPAIGNS + 4
CHECK_MS = 5000  # between two of the page's checks of the server

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="no Chromium is on PATH")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """Serves the small store, with rules, seeded campaigns, and an impression campaign that prefers 300x250."""
    folder = tmp_path_factory.mktemp("try_page")
    store = copy_small_store(folder)
    report_rows = [
        (CAMPAIGN, domain, size, 2000, domain_clicks * size_factor)
        for domain, domain_clicks in (("motordaily.example", 30), ("traveldaily.example", 6))
        for size, size_factor in (("300x250", 5), ("728x90", 1))
    ]
    report = write_csv(folder / "report.csv", "campaign,domain,size,impressions,clicks", report_rows)
    seed_rows = [(f"seeded-{number:02}", "recipedaily.example") for number in range(SEEDED_CAMPAIGNS)]
    seeds = write_csv(folder / "seeds.csv", "campaign,domain", seed_rows)
    (folder / "rules.toml").write_text(RULES)
    succeed("train", "campaigns", "--impressions", report, "--seeds", seeds, "--artifacts", store.root)
    succeed("rules", "set", folder / "rules.toml", "--artifacts", store.root)
    with serving(store.root, folder) as running:
        yield running


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        expect.set_options(timeout=30_000)
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=QUIET)


@pytest.fixture
def visit(browser):
    """Opens a page, and afterwards checks that it ran no markup, had no error and asked nobody else for anything."""
    page = browser.new_page(viewport=PHONE)
    faults = []
    page.on("pageerror", faults.append)
    page.on("console", lambda message: "Content Security Policy" in message.text and faults.append(message.text))

    def block(route):
        faults.append(f"asked for {route.request.url}")
        route.abort()

    def open_page(running, path="/", *, still_clock=False):
        page.route(lambda url: not url.startswith(f"{running.url}/"), block)
        if still_clock:
            page.clock.install(time=0)
            page.clock.pause_at(3600)
        page.goto(running.url + path)
        return page

    yield open_page
    assert faults == []
    assert page.evaluate("window.hit") is None
    assert page.locator("img").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
    page.close()


@pytest.fixture
def page(visit, server):
    return visit(server)


def button(place, name):
    return place.get_by_role("button", name=name, exact=True)


def score(page, text):
    """Score `text` on the page, and give the request that was sent and its answer."""
    page.fill("#bid", text)
    with page.expect_response("**/v1/score?*") as caught:
        page.press("#bid", "Control+Enter")
    return caught.value.request.post_data_json, caught.value.json()


def campaign_rows(page, name):
    """The rows of one campaign, in each impression's table."""
    return page.locator(".scores > tbody").filter(has=page.get_by_role("cell", name=name, exact=True))


def walk_to(page, name):
    page.fill("#page", name)
    page.press("#page", "Enter")
    expect(page.locator("#prediction strong")).to_have_text(name)


def test_the_reference_is_drawn_and_calls_the_server_with_no_other_host(visit, server):
    page = visit(server, "/redoc")
    assert page.url == f"{server.url}/docs"
    page.get_by_text("/v1/score", exact=True).click()
    expect(page.get_by_label("Request content type")).to_contain_text("application/x-protobuf")
    button(page, "Try it out").click()
    button(page, "Execute").click()
    expect(page.locator(".live-responses-table")).to_contain_text(server.version())


def test_a_domain_is_scored_by_keyboard_alone_and_hidden_campaigns_are_announced(page, server):
    for key in ("Tab", "Tab", *"a.motordaily.example", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("#scores")).to_contain_text("scored as its parent, motordaily.example")
    expect(page.locator("#scores")).to_contain_text(f"These are the 20 highest lifts of {CAMPAIGNS} campaigns.")
    names = page.locator(".numbers td:first-child")
    expect(names).to_have_count(20)
    with page.expect_response("**/v1/score?*") as caught:
        button(page, f"Show all {CAMPAIGNS}").press("Enter")
    expect(names).to_have_text([score["campaign"] for score in caught.value.json()["scores"]])
    expect(names).to_have_count(CAMPAIGNS)
    expect(page.locator("#scores")).not_to_contain_text("highest lifts")
    expect(page.locator(".terms b")).to_contain_text(["Probability", "Lift", "Percentile", "Bid", "Form fill"])


def test_bars_grow_from_the_middle_by_the_logarithm_of_the_lift(page):
    _, answer = score(page, "recipedaily.example")
    lifts = [score["lift"] for score in answer["scores"]]
    assert lifts[0] > 1.2 and lifts[-1] < 0.9
    expect(page.locator(".lift-bar")).to_have_count(len(lifts))
    for index in (0, -1):
        track = page.locator(".lift-bar").nth(index).bounding_box()
        bar = page.locator(".lift-bar > div").nth(index).bounding_box()
        middle = track["x"] + track["width"] / 2
        tip = middle + math.log(lifts[index], 20) * track["width"] / 2
        assert [bar["x"], bar["x"] + bar["width"]] == pytest.approx(sorted([middle, tip]), abs=1)


def test_apps_are_told_from_sites_and_the_user_may_overrule(page):
    keys = {
        "com.acme.game": "app:com.acme.game",
        "app:de.acme.game": "app:de.acme.game",
        "id284882215": "app:284882215",
        "https://apps.apple.com/us/app/acme/id284882215": "app:284882215",
        "play.google.com/store/apps/details?id=com.acme.game&hl=en": "app:com.acme.game",
        "net.tutsplus.com": "net.tutsplus.com",
        "https://www.news.example/story?id=7": "news.example",
    }
    assert {text: score(page, text)[1]["inventory"]["key"] for text in keys} == keys
    page.click("#bid-options summary")
    page.select_option("#kind", "app")
    score(page, "tv.acme.player")
    expect(page.locator("#scores")).to_contain_text("The app tv.acme.player, from app.bundle.")


def test_each_slot_gets_its_own_scores_bid_and_explanation(page):
    page.click("#bid-options summary")
    page.get_by_label("Size").fill("300x250")
    page.get_by_label("Position").select_option(label="Above the fold")
    page.get_by_label("Placement").fill("top")
    for _ in range(2):
        button(page, "Add a slot").click()
    page.get_by_label("Size").last.fill("728 X 90")
    button(page, "Remove").nth(1).click()
    page.fill("#country", "DEU")
    page.select_option("#device", label="Phone")
    request, _ = score(page, "motordaily.example")
    assert request["device"] == {"devicetype": 4, "geo": {"country": "DEU"}}
    assert request["imp"] == [
        {"id": "1", "tagid": "top", "banner": {"w": 300, "h": 250, "pos": 1}},
        {"id": "2", "banner": {"w": 728, "h": 90}},
    ]
    with page.expect_response("**/v1/score?*") as caught:
        button(page, f"Show all {CAMPAIGNS}").click()
    expect(page.locator(".numbers")).to_have_count(2 * CAMPAIGNS)
    expect(page.locator("#scores h3")).to_have_text(["Slot 1", "Slot 2"])
    for index, effect in enumerate(("raises it", "lowers it")):
        (served,) = (score for score in caught.value.json()["imps"][index]["scores"] if score["campaign"] == CAMPAIGN)
        rows = campaign_rows(page, CAMPAIGN).nth(index)
        _, lift, _, _, cpm = rows.locator(".numbers td").all_inner_texts()
        assert (float(lift[:-1]), float(cpm)) == pytest.approx((served["lift"], served["cpm"]), rel=0.005)
        button(rows, "Why?").click()
        expect(rows.locator(".why tr", has_text="The ad's size")).to_contain_text(effect)
        assert float(rows.locator(".why td").last.inner_text()[:-1]) == pytest.approx(served["lift"], rel=0.01)
        expect(rows.locator(".why")).to_contain_text("the chance of a click from this impression")
        button(rows, "Why?").click()
        expect(rows.locator(".why")).to_be_empty()


def test_scores_show_their_verdicts_deals_segments_and_whether_they_are_estimated(page, server):
    score(page, "motordaily.example")
    verdicts = {each["name"]: each["verdict"] for each in server.client.get("/v1/campaigns").json()["campaigns"]}
    notes = {
        CAMPAIGN: f"Verdict: {verdicts[CAMPAIGN]}. Deals: {DEAL}. Segments: drivers. Why?",
        "seeded-00": "Verdict: unproven. Estimated from seeds. Why?",
        "cruises": f"Verdict: {verdicts['cruises']}. Paused, or blocked here. Why?",
    }
    button(page, f"Show all {CAMPAIGNS}").click()
    for name, text in notes.items():
        expect(campaign_rows(page, name).locator(".notes")).to_have_text(text)


def test_a_pasted_request_shows_which_fields_were_read_or_what_is_wrong(page):
    score(page, json.dumps(bid(device={"ip": "192.0.2.1", "geo": {"country": "USA"}}, **{PAGE: 1})))
    expect(page.locator("#scores")).to_contain_text("Read: id, imp, site.domain, device.geo.country.")
    expect(page.locator("#scores")).to_contain_text(f"Skipped unread: device.ip, {PAGE}.")
    expect(page.locator("#country")).to_be_disabled()
    score(page, '{"id": 1}')
    expect(page.get_by_role("alert")).to_contain_text("imp: is required")
    page.fill("#bid", "com.acme.game")
    button(page, "Edit as a request").click()
    expect(page.locator("#scores")).to_contain_text("Read: id, imp, app.bundle.Skipped unread: user.")


def test_the_page_lists_the_fields_that_the_server_declares(page, server):
    schemas = server.client.get("/openapi.json").json()["components"]["schemas"]

    def declared(name, prefix=""):
        for field, schema in schemas[name]["properties"].items():
            inner = next((choice["$ref"].split("/")[-1] for choice in schema["anyOf"] if "$ref" in choice), None)
            yield from declared(inner, f"{prefix}{field}.") if inner else [prefix + field]

    assert sorted(page.evaluate("READ_FIELDS")) == sorted(declared("BidRequest"))


def test_a_walk_starts_anywhere_shows_its_request_and_keeps_what_was_typed_on_going_back(page):
    shown = page.locator("#prediction")
    walk_to(page, "/pricing")
    figures_before = shown.locator("dd").all_inner_texts()
    page.fill("#dwell", "90")
    page.check("#converted")
    with page.expect_response("**/predict") as caught:
        button(shown, "/demo").press("Enter")
    request = caught.value.request.post_data_json
    assert request["events"] == [{"page": "/pricing", "dwell_seconds": 90, "converted": True}, {"page": "/demo"}]
    expect(shown.locator("strong")).to_have_text("/demo")
    expect(shown.get_by_role("button").first).to_be_focused()
    form_fill = float(shown.locator("dd").first.inner_text().split("%")[0]) / 100
    assert form_fill == pytest.approx(caught.value.json()["form_fill"]["probability"], rel=0.005)
    shown.get_by_text("The request that was sent").click()
    first_line, body = shown.locator("pre").inner_text().split("\n", 1)
    assert (first_line, json.loads(body)) == ("POST /v1/sites/shop/predict", request)

    button(page, "Back").click()
    expect(shown.locator("dd")).to_have_text(figures_before, use_inner_text=True)
    expect(page.locator("#dwell")).to_have_value("90")
    expect(page.locator("#converted")).to_be_checked()
    expect(shown.locator("pre")).to_be_visible()
    button(page, "Start again").click()
    expect(shown).to_be_empty()
    expect(page.get_by_label("First page")).to_be_focused()


def test_a_step_that_fails_is_not_kept(page):
    walk_to(page, "/pricing")
    page.fill("#dwell", "7")
    page.fill("#page", "/" + "x" * 10_000)
    page.press("#page", "Enter")
    expect(page.get_by_role("alert")).to_contain_text("events[1].page")
    expect(page.locator("#prediction strong")).to_have_text("/pricing")
    with page.expect_request("**/predict") as caught:
        walk_to(page, "/demo")
    events = caught.value.post_data_json["events"]
    assert events == [{"page": "/pricing", "dwell_seconds": 7, "converted": False}, {"page": "/demo"}]
    expect(page.get_by_role("alert")).to_have_count(0)


def test_the_names_of_pages_stay_text(page):
    def with_a_marked_next_page(route):
        answer = route.fetch().json()
        route.fulfill(json=answer | {"next_pages": [{"page": PAGE, "probability": 0.5}]})

    page.route("**/predict", with_a_marked_next_page)
    walk_to(page, PAGE)
    button(page.locator("#prediction"), PAGE).click()
    expect(page.locator("#prediction p").first).to_contain_text(f"{PAGE} (")


@pytest.mark.parametrize(
    ("fail", "message"),
    [
        (lambda route: route.abort("connectionrefused"), "The server cannot be reached. Is it still running?"),
        (
            lambda route: route.fulfill(status=502, body="<h1>Bad gateway</h1>"),
            "Something other than bidscore answered, with status 502.",
        ),
    ],
    ids=["stopped", "behind a proxy"],
)
def test_the_header_says_when_the_server_is_gone_and_when_it_is_back(visit, server, fail, message):
    page = visit(server, still_clock=True)
    expect(page.locator("#model")).to_contain_text(server.version())
    page.route("**/v1/**", fail)
    page.fill("#bid", "motordaily.example")
    page.press("#bid", "Enter")
    expect(page.get_by_role("alert")).to_have_text(message)
    expect(page.locator("#model")).to_have_text(message)
    page.unroute("**/v1/**")
    page.clock.run_for(CHECK_MS)
    expect(page.locator("#model")).to_contain_text(server.version())
    expect(page.get_by_role("alert")).to_have_count(0)


def test_a_hung_server_is_waited_for_and_then_reported(visit, server):
    page = visit(server, still_clock=True)
    expect(page.locator("#model")).to_contain_text(server.version())
    with server.paused():
        page.fill("#bid", "motordaily.example")
        page.press("#bid", "Enter")
        page.clock.run_for(1000)
        expect(page.locator("#scores")).to_have_text("Waiting for the server…")
        page.clock.run_for(9000)
        for place in ("#scores", "#model"):
            expect(page.locator(place)).to_have_text("The server did not answer within 10 seconds.")


def test_the_page_asks_for_a_key_and_then_notices_the_first_model(visit, tmp_path):
    store = copy_small_store(tmp_path)
    history = store.history()
    (store.root / "current.json").unlink()
    (tmp_path / "keys").write_text("secret\n")
    with serving(store.root, tmp_path, api_keys=tmp_path / "keys") as guarded:
        page = visit(guarded, still_clock=True)
        for key, status in (("wrong", "That API key was refused"), ("secret", "No model is loaded")):
            page.fill("#key", key)
            page.press("#key", "Enter")
            expect(page.locator("#model")).to_contain_text(status)
        score(page, "motordaily.example")
        expect(page.get_by_role("alert")).to_contain_text("No model is loaded")

        store.point_at(history)
        wait_for(lambda: guarded.client.get("/readyz").is_success)
        page.clock.run_for(CHECK_MS)
        expect(page.locator("#model")).to_have_text(f"Version {store.current()}. Campaigns: 3. Sites: 1.")
        expect(page.get_by_role("alert")).to_have_count(0)
        walk_to(page, "/pricing")
        assert "secret" not in page.url
