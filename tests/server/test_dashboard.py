"""The dashboard in Chromium, against real servers."""

import re
from contextlib import ExitStack

import pytest
from playwright.sync_api import expect

from kithrec.storage.store import Store
from tests.browser import DESKTOP, PHONE, open_browser_page, start_chromium
from tests.helpers import ANA, BEN, fit_demo_model, fit_quickly, parse_dataset
from tests.servers import Server

TOKEN = "sixteen or more characters"
MARKUP = "<img src=x onerror='window.ran=1'>"
COMEDY_BOOST = {"boost": {"category": "Comedy"}, "factor": 2}
on_both_devices = pytest.mark.parametrize("device", [DESKTOP, PHONE], ids=["desktop", "phone"])


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """A server with an empty store and no trainer, so that its lists do not change."""
    directory = tmp_path_factory.mktemp("dashboard")
    fit_demo_model("blend").save(path := directory / "town.kith")
    Store(address := str(directory / "town.db"), create=True).close()
    with Server("serve", path, "--store", address, "--no-train", token=TOKEN) as server:
        yield server


@pytest.fixture(scope="module")
def demo_server():
    """A server with synthetic traffic. Its trainer may replace the model at any time."""
    with Server("demo", "--serve", token=TOKEN) as server:
        yield server


@pytest.fixture(scope="module")
def browser():
    with start_chromium() as browser:
        yield browser


@pytest.fixture
def open_dashboard(server, browser):
    """Return a function that opens a view, with the token in every request."""

    def open_dashboard(view, device=DESKTOP, address=server.address, **options):
        options.setdefault("extra_http_headers", {"authorization": f"Bearer {TOKEN}"})
        page = exit_stack.enter_context(open_browser_page(browser, device, **options))
        page.goto(f"{address}/dashboard#{view}")
        return page

    with ExitStack() as exit_stack:
        yield open_dashboard


@pytest.fixture
def open_editor(server, open_dashboard):
    """Return a function that stores the scenario `test` and opens it in the editor."""

    def open_editor(definition, device=DESKTOP, **options):
        put_scenario(server, definition)
        page = open_dashboard("scenarios", device, **options)
        expect(get_region(page, "Results")).to_contain_text("No requests since")
        return page

    yield open_editor
    server.client.delete("/v1/scenarios/test")


def put_scenario(server, definition):
    server.client.put("/v1/scenarios/test", json=definition).raise_for_status()


def get_json(server, path):
    return server.client.get(f"/v1/{path}").raise_for_status().json()


def get_region(page, name):
    return page.get_by_role("region", name=name, exact=True)


def click_button(parent, name):
    parent.get_by_role("button", name=name, exact=True).click()


def read_chart_series(page, label):
    canvas = page.get_by_role("img", name=label)
    return canvas.evaluate(
        "canvas => Object.fromEntries("
        "Chart.getChart(canvas).data.datasets.map(({label, data}) => [label, data]))"
    )


def request_entries(server, route="recommend", **body):
    return server.post(route, **body).raise_for_status().json()["items"]


def assert_titles(region, entries):
    expect(region.locator(".title")).to_have_text([entry["title"] for entry in entries])


def assert_no_horizontal_overflow(page, device):
    assert page.evaluate("document.documentElement.scrollWidth") <= device["viewport"]["width"]


def test_the_model_status_is_shown_only_with_the_token(server, open_dashboard):
    page = open_dashboard("overview", extra_http_headers={}, requests_may_fail=True)
    page.get_by_label("Token", exact=True).fill("not the token")
    click_button(page, "Unlock")
    expect(page.get_by_role("alert")).to_have_text("That is not this server's token.")
    expect(get_region(page, "Model")).to_have_count(0)
    page.get_by_label("Token", exact=True).fill(TOKEN)
    page.keyboard.press("Enter")
    status = get_json(server, "dashboard/model")
    expect(get_region(page, "Model")).to_contain_text(status["model_version"])
    expect(get_region(page, "Model")).to_contain_text(f"{status['validation']['value']:.3f}")
    assert page.evaluate("localStorage.length + sessionStorage.length") == 0
    policy = server.client.get("/dashboard").headers["content-security-policy"]
    assert policy.startswith("default-src 'self';")
    assert "unsafe" not in policy


@on_both_devices
def test_overview_shows_the_servers_figures(demo_server, open_dashboard, device):
    page = open_dashboard("overview", device, demo_server.address)
    expect(page.locator(".banner")).to_contain_text("synthetic")
    event_counts = [day["events"] for day in get_json(demo_server, "dashboard/events")["days"]]
    assert read_chart_series(page, "Daily events") == {"Events": event_counts}
    expect(get_region(page, "Events per day")).to_contain_text(f"{sum(event_counts):,} received")
    coverage = get_json(demo_server, "dashboard/coverage")
    expect(get_region(page, "Catalogue coverage")).to_contain_text(
        f"{coverage['listed_items']} of {coverage['catalogue_items']} items"
    )
    assert_no_horizontal_overflow(page, device)


@on_both_devices
def test_results_show_the_verdict_and_each_variants_rates(demo_server, open_dashboard, device):
    scenarios = get_json(demo_server, "scenarios")["scenarios"]
    name = next(scenario["name"] for scenario in scenarios if len(scenario["variants"]) > 1)
    stats = get_json(demo_server, f"scenarios/{name}/stats")
    page = open_dashboard("scenarios", device, demo_server.address)
    page.get_by_label("Scenario", exact=True).select_option(name)
    expect(page.locator(".verdict")).to_have_text(stats["verdict"]["text"])
    series = read_chart_series(page, "Daily rate")
    for variant, counts in stats["variants"].items():
        rates = [day["rate"] for day in counts["days"]]
        assert [rate for rate in series[variant] if rate is not None] == rates
        row = page.get_by_role("table", name="Variants").get_by_role("row", name=variant)
        expect(row.get_by_role("cell").nth(5)).to_have_text(f"{counts['conversions']:,}")
    expect(get_region(page, "Rules")).to_be_visible()
    assert_no_horizontal_overflow(page, device)


@on_both_devices
def test_rules_are_added_previewed_and_saved(server, open_editor, device):
    page = open_editor({}, device)
    saved_entries = request_entries(server, user=ANA)
    pinned_entry = request_entries(server, user=ANA, offset=40)[0]
    click_button(page, "Add a boost")
    page.get_by_label("Column").select_option("category")
    page.get_by_label("Value").select_option("Comedy")
    page.get_by_label("Factor").fill("5")
    click_button(page, "Add a pin")
    page.get_by_label("Item", exact=True).fill(pinned_entry["title"])
    click_button(page, pinned_entry["title"])
    page.get_by_label("Rank").fill("2")
    click_button(page, "Add fatigue")
    page.get_by_label("Times shown").fill("500")
    rules = [
        {"boost": {"category": {"=": ["Comedy"]}}, "factor": 5},
        {"pin": pinned_entry["item"], "rank": 2},
        {"fatigue": {"impressions": 500, "days": 7}},
    ]

    page.get_by_label("User", exact=True).fill(ANA)
    click_button(page, "Preview")
    expected_entries = request_entries(server, user=ANA, scenario={"rules": rules})
    assert expected_entries[1]["item"] == pinned_entry["item"]
    assert_titles(get_region(page, "With your changes"), expected_entries)
    assert_titles(get_region(page, "As saved"), saved_entries)
    assert get_json(server, "scenarios/test")["rules"] == []
    assert_no_horizontal_overflow(page, device)

    click_button(page, "Save")
    expect(page.get_by_role("status")).to_have_text("Saved.")
    assert get_json(server, "scenarios/test")["rules"] == rules
    # A second save needs the revision that the first one returned.
    click_button(page.get_by_role("group", name="Boost"), "Remove")
    click_button(page, "Save")
    expect(page.get_by_role("status")).to_have_text("Saved.")
    page.reload()
    expect(page.get_by_label("Item", exact=True)).to_have_value(pinned_entry["title"])
    assert get_json(server, "scenarios/test")["rules"] == rules[1:]


def test_an_edit_preserves_what_the_form_does_not_show(server, open_editor):
    nested_filters = {"any": [{"category": "Crime"}, {"category": "Horror"}]}
    rules = [{"boost": {"year": {">=": 2000}} | nested_filters, "factor": 9}]
    variants = {"a": {"share": 1, "options": {"variety": 0.5}}, "b": {"share": 3, "rules": rules}}
    page = open_editor({"options": {"n": 4}, "variants": variants, "attribution_hours": 2})
    expected_scenario = get_json(server, "scenarios/test")
    page.get_by_label("Value").fill("2010")
    page.get_by_label("Variant", exact=True).select_option("b")
    page.get_by_label("List", exact=True).select_option("group")
    page.get_by_label("User", exact=True).fill(ANA)
    click_button(page, "Add a member")
    page.get_by_label("User 2").fill(BEN)
    click_button(page, "Preview")
    expected_scenario["variants"]["b"]["rules"][0]["boost"]["year"] = {">=": ["2010"]}
    assert_titles(
        get_region(page, "With your changes"),
        request_entries(
            server, "group", members=[ANA, BEN], scenario=expected_scenario, variant="b"
        ),
    )
    click_button(page, "Save")
    expect(page.get_by_role("status")).to_have_text("Saved.")
    scenario = get_json(server, "scenarios/test")
    assert scenario == expected_scenario | {
        key: scenario[key] for key in ("revision", "updated_at")
    }


def test_every_kind_of_list_is_previewed_for_a_visitor(server, open_editor):
    definition = {"rules": [COMEDY_BOOST]}
    page = open_editor(definition)
    for route, body in {
        "recommend": {"user": {}},
        "trending": {},
        "pick": {"members": [{}]},
        "similar": {"item": "f101", "user": {}},
    }.items():
        page.get_by_label("List", exact=True).select_option(route)
        if route == "similar":
            page.get_by_label("Item", exact=True).fill("f101")
            click_button(page, "Orbit of Vesper")
        click_button(page, "Preview")
        entries = request_entries(server, route, scenario=definition, **body)
        assert_titles(get_region(page, "As saved"), entries)


@pytest.mark.parametrize("button_name", ["Save", "Preview"])
def test_a_refusal_is_shown_beside_its_field(server, open_editor, button_name):
    rules = [COMEDY_BOOST, {"boost": {"year": {">=": 2000}}, "factor": 2}]
    variants = {"a": {"share": 1, "rules": rules}, "b": {"share": 1, "rules": rules}}
    page = open_editor({"variants": variants}, requests_may_fail=True)
    saved_scenario = get_json(server, "scenarios/test")
    rule_list = get_region(page, "Only variant “b”")
    for label, text, message in [("Factor", "-1", "equal to 0"), ("Value", "recent", "recent")]:
        field = rule_list.get_by_label(label).last
        original_text = field.input_value()
        field.fill(text)
        click_button(page, button_name)
        invalid_rule = rule_list.get_by_role("group").last
        expect(invalid_rule.get_by_role("alert")).to_contain_text(message)
        field.fill(original_text)
        expect(page.get_by_role("alert")).to_have_count(0)
    click_button(rule_list, "Add a pin")
    page.get_by_label("Item", exact=True).fill("no such title")
    click_button(page, button_name)
    expect(page.get_by_label("Item", exact=True)).to_have_accessible_description(
        "Choose an item from the search results."
    )
    assert get_json(server, "scenarios/test") == saved_scenario


def test_switching_scenarios_asks_before_discarding_changes(demo_server, open_dashboard):
    page = open_dashboard("scenarios", address=demo_server.address)
    get_region(page, "Rules").get_by_role("button", name="Add fatigue").first.click()
    select = page.get_by_label("Scenario", exact=True)
    initial_name = select.input_value()
    page.once("dialog", lambda dialog: dialog.dismiss())
    select.select_option(index=1)
    expect(select).to_have_value(initial_name)
    expect(page.get_by_role("status")).to_have_text("You have unsaved changes.")
    page.once("dialog", lambda dialog: dialog.accept())
    select.select_option(index=1)
    expect(page.get_by_role("button", name="Discard changes")).to_be_disabled()


def test_a_concurrent_edit_is_not_overwritten(server, open_editor):
    page = open_editor({"rules": [COMEDY_BOOST]}, requests_may_fail=True)
    page.get_by_label("Factor").fill("3")
    page.get_by_role("link", name="Users").click()
    page.get_by_role("link", name="Scenarios").click()
    expect(page.get_by_label("Factor")).to_have_value("3")
    put_scenario(server, {"rules": [COMEDY_BOOST | {"factor": 7}]})
    click_button(page, "Save")
    expect(page.get_by_role("alert")).to_contain_text("Someone else has saved")
    click_button(page, "Discard changes")
    expect(page.get_by_label("Factor")).to_have_value("7")


@on_both_devices
def test_a_user_is_shown_with_ids_and_titles_as_text(demo_server, open_dashboard, device):
    user_id = f"a/b?#{MARKUP}"
    demo_server.post("items", items=[{"item": "f170", "title": MARKUP}]).raise_for_status()
    demo_server.post("events", events=[{"user": user_id, "item": "f170", "rating": 5}])
    demo_server.post("links", links=[{"user": user_id, "friend": ANA}]).raise_for_status()
    page = open_dashboard("users", device, demo_server.address, requests_may_fail=True)
    page.get_by_label("User id").fill(MARKUP)
    click_button(page, "Show")
    expect(get_region(page, "No such user")).to_contain_text(MARKUP)
    page.get_by_label("User id").fill(user_id)
    click_button(page, "Show")
    expect(get_region(page, "History")).to_contain_text(f"{MARKUP}rating 5")
    assert_no_horizontal_overflow(page, device)
    assert page.locator("main img").count() == 0

    with page.expect_response(
        lambda response: response.request.post_data_json == {"user": ANA, "explain": True}
    ) as response_info:
        click_button(get_region(page, "Friends"), ANA)
    entries = response_info.value.json()["items"]
    assert_titles(get_region(page, "Current list"), entries)
    expect(page.locator(".reason")).to_have_text([entry["reason"] for entry in entries])


def test_a_failed_request_affects_one_card_and_can_be_retried(open_dashboard):
    page = open_dashboard("users", requests_may_fail=True)
    page.route(re.compile("dashboard/events"), lambda route: route.abort(), times=1)
    page.get_by_role("link", name="Overview").click()
    events_card = get_region(page, "Events per day")
    expect(events_card.get_by_role("alert")).to_have_text("The server cannot be reached.")
    expect(get_region(page, "Model")).to_contain_text("blend")
    click_button(events_card, "Try again")
    expect(events_card).to_contain_text("No events")


def test_an_empty_store_is_described(open_dashboard):
    page = open_dashboard("overview")
    expect(get_region(page, "Events per day")).to_contain_text("No events")
    expect(get_region(page, "Catalogue coverage")).to_contain_text("No recorded lists")
    expect(page.locator(".banner")).to_have_count(0)
    page.get_by_role("link", name="Scenarios").click()
    expect(get_region(page, "Scenarios")).to_contain_text("no scenarios yet")


def test_a_server_without_a_store_shows_its_model_and_users(open_dashboard, tmp_path):
    fit_quickly(parse_dataset("ana a 5, ben b 5"), "popular").save(path := tmp_path / "model.kith")
    with Server("serve", path, "--no-rooms") as server:
        page = open_dashboard("overview", address=server.address)
        expect(get_region(page, "Model")).to_contain_text("Not measured")
        for name in ("Events per day", "Catalogue coverage"):
            expect(get_region(page, name)).to_contain_text("has no store")
        page.get_by_role("link", name="Scenarios").click()
        expect(get_region(page, "Scenarios")).to_contain_text("has no store")
        page.get_by_role("link", name="Users").click()
        page.get_by_label("User id").fill("ana")
        click_button(page, "Show")
        expect(page.locator(".title")).to_have_text(["b"])
        expect(get_region(page, "Friends")).to_contain_text("follows nobody")


def test_item_lookup_omits_unknown_and_repeated_ids(server):
    reply = server.post("items/lookup", items=["f102", "unknown", "f101", "f102"])
    assert reply.json() == [
        {"item": "f102", "title": "Orbit of Kalyx"},
        {"item": "f101", "title": "Orbit of Vesper"},
    ]
