import json
import re
from contextlib import ExitStack
from types import SimpleNamespace
from urllib.parse import urlencode

import numpy as np
import polars as pl
import pytest
from playwright.sync_api import expect

import kithrec
from kithrec.data.items.catalogue import Catalogue
from kithrec.io.table import ATTRIBUTE_PREFIX
from kithrec.server.routes.search import describe_columns
from kithrec.strategies import STRATEGIES
from tests.browser import DESKTOP, PHONE, open_browser_page, start_chromium
from tests.helpers import ANA, BEN, CLEO, DEV, fit_demo_model, load_demo_tables
from tests.servers import Server

TOKEN = "sixteen or more characters"
MARKUP = "<img src=x onerror='window.ran=1'>"
MEMBERS = [ANA, BEN, CLEO, DEV]
NAMESAKES = [
    load_demo_tables()["items"].filter(category=category)["item"][-1]
    for category in ("Comedy", "Crime")
]
MIN_FONT_SIZE_SCRIPT = """Math.min(...[...document.querySelectorAll("body *")]
    .filter((node) => node.checkVisibility())
    .map((node) => parseFloat(getComputedStyle(node).fontSize)))"""


@pytest.fixture(scope="module")
def model():
    tables = load_demo_tables()
    marked_items = tables["items"].with_columns(
        pl.when(category="Horror")
        .then(pl.col("title") + MARKUP)
        .when(pl.col("item").is_in(NAMESAKES))
        .then(pl.lit("Emma"))
        .otherwise("title")
        .alias("title")
    )
    return kithrec.fit(kithrec.Dataset.load(**tables | {"items": marked_items}))


@pytest.fixture(scope="module")
def server(model, tmp_path_factory):
    model.save(path := tmp_path_factory.mktemp("page") / "town.kith")
    with Server("serve", path, token=TOKEN) as server:
        yield server


@pytest.fixture(scope="module")
def browser():
    with start_chromium() as browser:
        yield browser


@pytest.fixture
def open_page(server, browser):
    """Return a function that opens the page for `members`, with the token in every request."""

    def open_page(members=(), extra_fragment="", device=DESKTOP, setup=None, **options):
        options.setdefault("extra_http_headers", {"authorization": f"Bearer {TOKEN}"})
        page = pages.enter_context(open_browser_page(browser, device, **options))
        if setup:
            setup(page)
        page.goto(
            f"{server.address}/#{urlencode({'member': members}, doseq=True)}&{extra_fragment}"
        )
        return page

    with ExitStack() as pages:
        yield open_page


def locate_member_chips(page):
    return page.locator("#members button")


def read_titles(page, side=0):
    expect(page.locator("[data-state=ready]")).to_have_count(2)
    return page.locator(".side").nth(side).locator(".title").all_text_contents()


def submit_text(page, label, text):
    page.get_by_label(label).fill(text)
    page.keyboard.press("Enter")


def abort_request(route):
    route.abort()


def add_guest(page, name, title):
    page.get_by_role("button", name="Add a guest").press("Enter")
    page.keyboard.type(name)
    submit_text(page, "A few titles they like", title)
    expect(page.locator("#guest-likes li")).to_have_count(1)
    page.get_by_role("button", name="Add to group").press("Enter")


def test_url_fragment_stores_members_and_strategies(open_page, model):
    page = open_page([ANA])
    submit_text(page, "Add a member", DEV)
    expect(locate_member_chips(page)).to_have_count(2)
    add_guest(page, "Kim & Co", "among otters")
    page.get_by_label("Compare with").select_option("borda")
    member_ids = [ANA, DEV, kithrec.Guest("Kim & Co", likes=["Among Otters"])]
    expected = model.recommend_group(member_ids, strategy="borda")["title"].to_list()
    assert read_titles(page, 1) == expected

    page.reload()
    for opened_page in (page, open_page(extra_fragment=page.url.partition("#")[2])):
        expect(locate_member_chips(opened_page)).to_have_text([ANA, DEV, "Kim & Co guest"])
        assert read_titles(opened_page, 1) == expected
    page.go_back()
    expect(page.get_by_label("Compare with")).to_have_value("product")
    page.go_back()
    expect(locate_member_chips(page)).to_have_text([ANA, DEV])


def test_invalid_fragment_parameters_are_reported(open_page):
    page = open_page([ANA, ANA], "guest={&strategy=best&n=0&where=[1]&constructor=1")
    assert len(read_titles(page)) == 10
    expect(locate_member_chips(page)).to_have_text([ANA])
    expect(page.locator("#warnings p")).to_contain_text(["guest", "best", "n=0", "where", "constr"])


def test_length_and_filter_controls(open_page, model):
    page = open_page(MEMBERS)

    def add_filter(column, relation, value):
        page.get_by_label("Filter by").select_option(column)
        page.get_by_label("Condition").select_option(label=relation)
        value_input = page.get_by_label("Value").filter(visible=True)
        value_input.fill(value) if value.isdigit() else value_input.select_option(value)
        page.get_by_role("button", name="Add filter").press("Enter")

    page.locator("#length").select_option("5")
    page.get_by_label("Choose among").select_option("none")
    add_filter("category", "is not", "Horror")
    add_filter("year", "is at least", "3000")
    expect(page.locator(".verdict").first).to_have_text("Nothing is left to choose from")
    add_filter("year", "is at least", "2015")
    page.reload()
    where = {"category": {"!=": "Horror"}, "year": {">=": 2015}}
    expected = model.recommend_group(MEMBERS, 5, where=where, exclude_seen="none")
    assert read_titles(page) == expected["title"].to_list()
    expect(page.locator(".because").first).to_contain_text("all titles that pass the filters")
    page.get_by_role("button", name="Remove category is not Horror").click()
    expect(page.locator("#filters li")).to_have_text(["year is at least 2015"])


def test_verdict_names_the_candidate_set(open_page, model):
    side = open_page(MEMBERS).locator(".side").first
    worst_rank = model.group_list(MEMBERS).members["best_place"].max()
    expected_phrase = (
        "their first choice" if worst_rank == 1 else f"one of their own top {worst_rank}"
    )
    expect(side.locator(".verdict")).to_have_text("Everyone is well served")
    expect(side.locator(".because")).to_have_text(
        f"Each gets {expected_phrase} among titles new to the whole group."
    )


def test_the_verdict_agrees_with_satisfaction_and_reasons(open_page, model):
    def find_group_with_one_unserved_member(condition):
        rng = np.random.default_rng(0)
        for _ in range(1000):
            member_ids = [
                model.data.users[index] for index in rng.choice(model.data.user_count, 4, False)
            ]
            members = model.group_list(member_ids, strategy="product").members
            unserved = members.filter(pl.col("satisfaction") < 0.5)
            if len(unserved) == len(unserved.filter(condition, pl.col("satisfaction") < 0.09)) == 1:
                return member_ids, unserved["member"].item()
        pytest.fail("No sampled group satisfies the condition.")

    member_ids, member = find_group_with_one_unserved_member(pl.col("best_place") > 10)
    side = open_page(member_ids).locator(".side").last
    expect(side.locator(".verdict")).to_have_text(f"Left out: {member}")
    expect(side.locator("tbody", has_text=member)).to_contain_text("Left out")
    expect(side.locator(".list")).not_to_contain_text(member)

    member_ids, member = find_group_with_one_unserved_member(pl.col("best_place") <= 10)
    side = open_page(member_ids).locator(".side").last
    expect(side.locator(".verdict")).to_have_text(f"Only partly served: {member}")
    expect(side.locator("tbody", has_text=member)).to_contain_text("Partly served")


def test_a_double_click_makes_one_change(open_page):
    page = open_page([ANA, BEN, CLEO])
    page.get_by_label("Add a member").fill(DEV)
    # This position overlaps a member chip once the option list closes.
    page.get_by_role("option", name=DEV).dblclick(position={"x": 40, "y": 20})
    expect(locate_member_chips(page)).to_have_text(MEMBERS)
    locate_member_chips(page).first.dblclick()
    expect(locate_member_chips(page)).to_have_text([BEN, CLEO, DEV])
    locate_member_chips(page).first.click()
    expect(locate_member_chips(page)).to_have_text([CLEO, DEV])


def test_entering_an_existing_member_adds_no_other_user(open_page, model):
    first_name = ANA.split()[0]
    assert len(model.engine.search_users(first_name)) > 1
    page = open_page([ANA])
    for typed in (ANA, first_name.lower()):
        submit_text(page, "Add a member", typed)
        expect(page.get_by_label("Add a member")).to_have_value("")
        expect(page.locator("#member-hint")).to_have_text(f"Already in: {ANA}.")
        expect(locate_member_chips(page)).to_have_text([ANA])


def test_failed_requests_can_be_retried(open_page):
    page = open_page(
        MEMBERS, requests_may_fail=True, setup=lambda page: page.route("**/v1/*", abort_request)
    )
    error_banner, retry = page.locator("#problem"), page.get_by_role("button", name="Try again")
    expect(error_banner).to_contain_text("cannot be reached")
    page.unroute("**/v1/*")
    retry.press("Enter")
    assert len(read_titles(page)) == 10

    page.route("**/v1/*", lambda route: route.fulfill(status=502, body="<h1>Bad gateway"))
    locate_member_chips(page).last.click()
    expect(error_banner).to_contain_text("could not be read (HTTP 502)")
    expect(page.locator(".title").first).to_be_hidden()
    submit_text(page, "Add a member", DEV)
    expect(page.locator("#member-hint")).to_contain_text("Press Enter to try again")
    page.unroute("**/v1/*")
    page.keyboard.press("Enter")
    expect(locate_member_chips(page)).to_have_text(MEMBERS)
    assert len(read_titles(page)) == 10
    expect(error_banner).to_be_hidden()


def test_request_timeout_shows_no_stale_list(open_page):
    page = open_page(MEMBERS, requests_may_fail=True, setup=lambda page: page.clock.install())
    before, pending_routes = read_titles(page), []
    page.route("**/v1/group", lambda route: pending_routes.append(route))
    page.locator(".strategy select").first.select_option("least-misery")
    expect(page.get_by_text("Choosing…").first).to_be_visible()
    expect(page.locator(".title").first).to_be_hidden()
    page.clock.fast_forward(21_000)
    expect(page.locator("#problem")).to_contain_text("did not answer")
    page.unroute("**/v1/group")
    page.get_by_role("button", name="Try again").click()
    assert read_titles(page) != before


def test_page_prompts_for_the_token_after_each_401(open_page):
    page = open_page(MEMBERS, requests_may_fail=True, extra_http_headers={})
    submit_text(page, "needs its token", "wrong ✓")
    expect(page.locator("#token-hint")).to_have_text("That is not the token.")
    submit_text(page, "needs its token", TOKEN)
    assert len(read_titles(page)) == 10

    def send_stale_token(route):
        route.continue_(headers=route.request.headers | {"authorization": "Bearer an old one"})

    page.route("**/v1/*", send_stale_token)
    locate_member_chips(page).last.click()
    expect(page.locator("#token-hint")).to_contain_text("has changed")
    expect(page.locator("#results")).to_be_hidden()
    page.unroute("**/v1/*")
    submit_text(page, "needs its token", TOKEN)
    expect(page.locator(".side").first.locator(".name")).to_have_text([ANA, BEN, CLEO])
    assert "sixteen" not in page.url


def test_unknown_user_id_is_flagged_and_excluded(open_page, server, model):
    def disable_user_search(page):
        details = server.client.get("/v1/model").json() | {"people_search": False}
        page.route("**/v1/model", lambda route: route.fulfill(json=details))
        page.route("**/v1/users*", abort_request)

    page = open_page(setup=disable_user_search)
    submit_text(page, "Add a member", "Anna Abra")
    expect(page.locator("#warnings")).to_contain_text("not counted: “Anna Abra”")
    expect(page.locator("#results")).to_be_hidden()
    submit_text(page, "Add a member", DEV)
    expect(locate_member_chips(page)).to_have_text(["Anna Abra not found", DEV])
    assert read_titles(page) == model.recommend_group([DEV])["title"].to_list()


def test_guests_get_distinct_names(open_page):
    page = open_page([ANA])
    for name in ("", "", ANA):
        add_guest(page, name, "among otters")
    names = page.locator(".side").first.locator(".name")
    expect(names).to_have_text([ANA, "Guest", "Guest 2", f"{ANA} 2"])


def test_phone_layout_shows_the_list_without_overflow(open_page):
    name = "Wolfeschlegelsteinhausenbergerdorff the Younger"
    guest = urlencode({"guest": json.dumps({"name": name, "likes": ["Among Otters"]})})
    page = open_page(MEMBERS, device=PHONE, color_scheme="dark")
    expect(page.locator(".title").first).to_be_in_viewport()
    page.goto(f"{page.url}&{guest}")
    expect(page.locator(".name", has_text=name).first).to_be_visible()
    page.get_by_text("Length and filters", exact=True).tap()
    assert page.evaluate(MIN_FONT_SIZE_SCRIPT) >= 14
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["viewport"]["width"]
    assert page.locator(".wide").first.evaluate("(box) => box.scrollWidth <= box.clientWidth")
    expect(page.locator(".fares").first).to_contain_text("is satisfaction: an estimate of")
    labels = page.locator(".strategy select").first.locator("option").all_text_contents()
    assert {re.fullmatch(r"[A-Z].+ \((.+)\)", label)[1] for label in labels} == set(STRATEGIES)


def test_names_and_titles_are_escaped(open_page):
    page = open_page([DEV, MARKUP])
    add_guest(page, MARKUP, "onerror")
    expect(page.locator(".name").nth(1)).to_have_text(f"{MARKUP} 2")
    assert any(title.endswith(MARKUP) for title in read_titles(page))
    expect(page.locator("#warnings")).to_contain_text(MARKUP)
    expect(page.locator("main img")).to_have_count(0)


def test_member_who_has_seen_every_title_is_left_out(open_page, model):
    history = load_demo_tables()["ratings"].filter(pl.col("user").is_in([ANA, DEV]))
    item = history.filter(pl.col("item").is_unique(), user=ANA, rating=5)["item"][0]
    title = model.data.catalogue.titles[model.data.items.get_index(item)]
    fragment = urlencode({"exclude_seen": "all", "where": json.dumps(["title", "=", title])})
    side = open_page([ANA, DEV], fragment).locator(".side").first
    expect(side.locator(".verdict")).to_have_text(f"Left out: {ANA}")


def test_page_uses_the_default_exclude_seen_of_the_model(browser, tmp_path):
    model = fit_demo_model("pfgr")
    model.save(tmp_path / "pfgr.kith")
    with (
        Server("serve", tmp_path / "pfgr.kith") as server,
        open_browser_page(browser, DESKTOP) as page,
    ):
        page.goto(f"{server.address}/#{urlencode({'member': MEMBERS}, doseq=True)}")
        default_titles = model.recommend_group(MEMBERS)["title"].to_list()
        assert read_titles(page) == default_titles
        expect(page.get_by_label("Choose among")).to_have_value("all")
        page.get_by_label("Choose among").select_option("any")
        page.reload()
        expected = model.recommend_group(MEMBERS, exclude_seen="any")["title"].to_list()
        assert read_titles(page) == expected != default_titles


def test_description_of_fair_matches_its_selection(open_page):
    # After the first item the third member is least served, yet their favourite is not next.
    scores = np.array([[1, 0.9, 0], [0.5, 0.55, 1]], np.float32)[[0, 0, 1]]
    request = SimpleNamespace(weights=np.full(3, 1 / 3), earlier_scores=None)
    selection = STRATEGIES["fair"]().select(scores, np.zeros((3, 3), bool), request, 2)
    assert selection.columns.tolist() == [0, 1]
    side = open_page(MEMBERS).locator(".side").first
    expect(side.locator(".about")).to_contain_text("adds most to the group's satisfaction")
    expect(side.locator("option:checked")).to_have_text("Something for everyone (fair)")


def test_typed_title_blocks_the_guest_form_until_it_is_chosen(open_page):
    page = open_page([ANA])
    page.get_by_role("button", name="Add a guest").click()
    submit_text(page, "A few titles they like", "among otters")
    expect(page.locator("#guest-likes li")).to_have_count(1)
    page.get_by_label("A few titles they like").fill("return to zephra")
    page.get_by_role("button", name="Add to group").press("Enter")
    expect(page.locator("#title-hint")).to_contain_text("“return to zephra” is not chosen yet")
    expect(locate_member_chips(page)).to_have_count(1)
    page.keyboard.press("Enter")
    page.get_by_role("button", name="Add to group").press("Enter")
    expect(page.locator("#guests")).to_contain_text("Guest likes Among Otters; Return to Zephra.")


def test_guest_likes_are_shown_and_editable_after_a_reload(open_page, model):
    page = open_page([ANA])
    add_guest(page, "Kim", "among otters")
    submit_text(page, "Add a member", DEV)
    expect(locate_member_chips(page)).to_have_count(3)
    page.reload()
    expect(page.locator("#guests")).to_contain_text("Kim likes Among Otters.")
    page.get_by_role("button", name="Change Kim's likes").press("Enter")
    page.get_by_role("button", name="Remove Among Otters").press("Enter")
    submit_text(page, "A few titles they like", "return to zephra")
    page.get_by_role("button", name="Save changes").press("Enter")
    expect(page.locator("#guests")).to_contain_text("Kim likes Return to Zephra.")
    expect(locate_member_chips(page)).to_have_text([ANA, "Kim guest", DEV])
    members = [ANA, kithrec.Guest("Kim", likes=["Return to Zephra"]), DEV]
    assert read_titles(page) == model.recommend_group(members)["title"].to_list()


def test_enter_is_kept_while_the_search_is_pending(open_page):
    page, pending_routes = open_page([ANA]), []
    page.route("**/v1/users*", lambda route: pending_routes.append(route))
    for query in (BEN, "nobody at all", DEV):
        submit_text(page, "Add a member", query)
    page.get_by_label("Add a member").blur()
    expect(page.locator("#member-hint")).to_contain_text(f"Adding “{BEN}”, “nobody at all” and")
    expect(locate_member_chips(page)).to_have_text([ANA])
    page.route("**/v1/users*", lambda route: route.continue_())
    for route in pending_routes:
        route.continue_()
    expect(locate_member_chips(page)).to_have_text([ANA, BEN, DEV])
    expect(page.locator("#member-hint")).to_have_text("Nothing matches “nobody at all”.")


def test_items_with_the_same_title_have_distinct_labels(open_page):
    page = open_page([ANA], urlencode({"exclude_seen": "none", "where": '["title","=","Emma"]'}))
    listed_titles = read_titles(page)
    assert len(set(listed_titles)) == 2
    assert all(title.startswith("Emma · ") for title in listed_titles)
    page.get_by_role("button", name="Add a guest").click()
    page.get_by_label("A few titles they like").fill("emma")
    expect(page.locator("#title-options li")).to_have_count(2)
    assert set(page.locator("#title-options li").all_text_contents()) == set(listed_titles)


def test_title_match_precedes_an_id_match(open_page):
    page = open_page([ANA])
    matches = [{"item": "300", "title": "Quiz Show"}, {"item": "51662", "title": "300"}]
    page.route("**/v1/items*", lambda route: route.fulfill(json=matches))
    page.get_by_role("button", name="Add a guest").click()
    submit_text(page, "A few titles they like", "300")
    expect(page.locator("#guest-likes li")).to_have_text(["300"])


def test_filter_chips_show_how_they_combine(open_page, model):
    filters = [["category", "=", "Comedy"], ["year", ">=", "2000"], ["category", "=", "Crime"]]
    page = open_page([ANA], urlencode({"where": [*map(json.dumps, filters)]}, doseq=True))
    expect(page.locator("#filters li")).to_have_text(
        ["category is Comedy or category is Crime", "and", "year is at least 2000"]
    )
    where = {"category": ["Comedy", "Crime"], "year": {">=": 2000}}
    expected = model.recommend_group([ANA], where=where)["title"].to_list()
    assert [title.partition(" · ")[0] for title in read_titles(page)] == expected
    page.get_by_role("button", name="Remove category is Crime").click()
    expect(page.locator("#filters")).to_have_text("category is Comedy and year is at least 2000")


def test_api_docs_distinguish_a_missing_token_from_a_wrong_one(server, browser):
    with open_browser_page(browser, DESKTOP, requests_may_fail=True) as page:
        page.goto(f"{server.address}/docs#/Status/model_v1_model_get")
        page.get_by_role("button", name="Try it out").click()
        page.get_by_role("button", name="Execute").click()
        expect(page.locator(".live-responses-table")).to_contain_text(
            re.compile("No token was sent.*press Authorize")
        )
    response = server.client.get("/v1/model", headers={"authorization": "Bearer wrong"})
    assert response.json()["detail"].startswith("The token is not this server's.")


def test_filter_columns_report_their_kind_and_values():
    cells = {
        "title": ["A", "B"],
        "category": ["b|C", "a"],
        f"{ATTRIBUTE_PREFIX}opened": ["2020-01-31", None],
        f"{ATTRIBUTE_PREFIX}retired": ["no", "yes"],
        f"{ATTRIBUTE_PREFIX}runtime": ["90", "100"],
        f"{ATTRIBUTE_PREFIX}subtitled": ["yes", "no"],
    }
    columns = {
        column.column: (column.kind, column.values)
        for column in describe_columns(Catalogue(cells, 2))
    }
    assert columns == {
        "category": ("text", ["a", "b", "C"]),
        "opened": ("date", None),
        "runtime": ("number", None),
        "subtitled": ("text", ["no", "yes"]),
    }
