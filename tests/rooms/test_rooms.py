"""Rooms, tested over HTTP and in browsers against one `kithrec club` server."""

import json
import os
import re
import shutil
import subprocess
import sys
import uuid
from contextlib import ExitStack

import polars as pl
import pytest
from playwright.sync_api import expect

import kithrec
from kithrec.compute.blocks import Workers
from kithrec.data.scale import Scale
from kithrec.rooms.club import StateDirectory
from kithrec.rooms.repository import format_key, open_room
from kithrec.rooms.room import MAX_VETOES, Participant, Room, ShortlistEntry, VotingRound
from kithrec.rooms.session import RoomSession
from kithrec.rooms.shortlist import convert_stars_to_event, refresh_shortlist, to_stars
from kithrec.server import limits
from tests.browser import DESKTOP, open_browser_page, start_chromium
from tests.exports import write_demo_club
from tests.helpers import ANA, DEV, KITHREC, fit_demo_model
from tests.servers import Server
from tests.waiting import wait_until

TOKEN = "the-token-of-the-back-end"
MEMBERS = ["<i>Dev", "Ana", "Ben", "Cleo"]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return write_demo_club(tmp_path_factory.mktemp("club"))


@pytest.fixture(scope="module")
def room_server(files):
    with Server("club", files[0], "--background", files[1], token=TOKEN) as server:
        yield server


class RoomClient:
    def __init__(self, server, key):
        self.server, self.key = server, key

    def send_request(self, method, path, **request_options):
        headers = {"authorization": f"Bearer {self.key}"}
        return self.server.client.request(method, path, headers=headers, **request_options)

    def post(self, route, **body):
        return self.send_request("POST", f"/v1/room/{route}", json=body)

    def post_json(self, route, **body):
        return self.post(route, **body).raise_for_status().json()

    def get_view(self):
        return self.send_request("GET", "/v1/room/view").raise_for_status().json()

    def get_item_ids(self):
        return [choice["item"] for choice in self.get_view()["shortlist"]]


def create_room(server, members=MEMBERS):
    """Create a room, and return a client for "host", "invited" and each member's name."""
    host = RoomClient(
        server, server.post("rooms", id=uuid.uuid4().hex, members=members).json()["key"]
    )
    names = {None: "invited"} | {
        entry["person"]: entry["name"] for entry in host.get_view()["people"]
    }
    links = host.post_json("invitations", origin=server.address)
    keys = {
        names[entry["person"]]: RoomClient(server, entry["link"].partition("#")[2])
        for entry in links
    }
    return keys | {"host": host}


def create_room_with_attendees(server, *names):
    room = create_room(server)
    for name in names:
        room[name].post_json("coming", is_coming=True)
    return room


def test_each_key_authorises_only_the_routes_of_its_role(room_server):
    room = create_room_with_attendees(room_server, "Ana")
    room["guest"] = RoomClient(room_server, room["invited"].post_json("guests", name="Kim")["key"])
    ben = next(
        entry["person"] for entry in room["host"].get_view()["people"] if entry["name"] == "Ben"
    )
    item, all_roles = {"item": "none"}, {"host", "Ana", "guest", "invited"}
    allowed = {
        "view": (None, all_roles),
        "titles": (None, {"invited"}),
        "guests": ({"name": "Kim"}, {"invited"}),
        "coming": ({"is_coming": True, "person": ben}, {"host"}),
        **dict.fromkeys(("vote", "veto", "seen"), (item, {"Ana", "guest"})),
        "rating": (item | {"stars": 1}, {"Ana"}),
        "invitations": ({"origin": room_server.address}, {"host"}),
        "revoke": ({"person": ben}, {"host"}),
        **dict.fromkeys(("filters", "close", "reopen", "next"), ({}, {"host"})),
    }
    for path, operations in room_server.client.get("/openapi.json").json()["paths"].items():
        for method, name in ((method, name) for method in operations for name in sorted(all_roles)):
            if path.startswith("/v1/room/"):
                body, allowed_roles = allowed[path.removeprefix("/v1/room/")]
                status = room[name].send_request(method, path, json=body).status_code
                assert (status == 403) == (name not in allowed_roles), (path, name, status)
            elif path not in ("/v1/health", "/v1/ready"):
                assert room[name].send_request(method, path, json={}).status_code == 401, (
                    path,
                    name,
                )
    assert room_server.client.get("/v1/room/view").status_code == 401


def test_missing_key_is_not_reported_as_revoked(room_server):
    response = room_server.client.get("/v1/room/view", headers={"authorization": ""})
    assert response.status_code == 401
    assert response.json()["detail"].startswith("No room key was sent.")


def test_a_key_is_for_one_room_and_can_be_revoked(room_server):
    room, other = create_room(room_server), create_room(room_server)
    mismatched_key = f"{other['Ana'].key.partition('.')[0]}.{room['Ana'].key.partition('.')[2]}"
    assert RoomClient(room_server, mismatched_key).post("coming", is_coming=True).status_code == 401
    ana = next(
        entry["person"] for entry in room["host"].get_view()["people"] if entry["name"] == "Ana"
    )
    room["host"].post_json("revoke", person=ana), room["host"].post_json("revoke")
    assert room["Ana"].post("coming", is_coming=True).status_code == 401
    assert room["invited"].post("guests", name="Kim").status_code == 401
    assert room["Ben"].get_view()["me"]["name"] == "Ben"


def test_view_contains_no_secrets_or_other_members_ratings(room_server):
    room = create_room_with_attendees(room_server, "Ana", "Ben")
    views = {name: client.get_view() for name, client in room.items()}
    stars = {
        name: [entry["my_stars"] for entry in view["shortlist"]] for name, view in views.items()
    }
    assert all(stars["Ana"])
    assert (stars["host"], stars["Cleo"], stars["invited"]) == ([None] * 5, [None] * 5, [])
    assert set(views["Ana"]["shortlist"][0]) == {
        *("item", "title", "facts", "reason", "votes", "has_my_vote", "my_stars")
    }
    secrets = [TOKEN, *(client.key.partition(".")[2] for client in room.values())]
    assert not any(secret in json.dumps(views) for secret in secrets)


def test_veto_replaces_one_item_anonymously(room_server):
    rooms = [create_room_with_attendees(room_server, "Ana", "Ben", "Cleo") for _ in range(2)]
    before, seen = rooms[0]["host"].get_item_ids(), []
    for room, name in zip(rooms, ("Ana", "Ben"), strict=True):
        room[name].post_json("veto", item=before[1])
        views = json.dumps([room["host"].get_view(), room["Cleo"].get_view()])
        seen.append(re.sub(r'"person": "\w+"', "", views))
    assert seen[0] == seen[1]
    after = rooms[0]["host"].get_item_ids()
    assert [old == new for old, new in zip(before, after, strict=True)] == [1, 0, 1, 1, 1]
    ana = rooms[0]["Ana"]
    statuses = [ana.post("veto", item=ana.get_item_ids()[0]).status_code for _ in range(MAX_VETOES)]
    assert statuses == [200] * (MAX_VETOES - 1) + [400]


def test_filters_apply_and_voted_items_are_retained(room_server):
    room = create_room_with_attendees(room_server, "Ana", "Ben")
    voted = room["Ana"].get_view()["shortlist"][-1]
    room["Ana"].post_json("vote", item=voted["item"])
    assert voted["item"] in [
        entry["item"] for entry in room["host"].post_json("filters")["shortlist"]
    ]
    category = voted["facts"][-1]
    view = room["host"].post_json("filters", year_from=2010, most_minutes=110, without=[category])
    assert len(view["shortlist"]) == 5
    for choice in view["shortlist"]:
        year, minutes = re.findall(r"\d+", " ".join([choice["title"], *choice["facts"]]))
        assert (int(year) >= 2010, int(minutes) <= 110, category in choice["facts"]) == (1, 1, 0)
    assert room["host"].post("filters", without=["Horor"]).status_code == 400


def test_shortlist_favours_the_member_who_disliked_past_winners():
    model, picks = fit_demo_model("blend"), ["f101", "f102", "f103"]
    ratings = [(user, item, 5 if user == ANA else 1) for user in (ANA, DEV) for item in picks]
    model = model.update(pl.DataFrame(ratings, ["user", "item", "rating"], orient="row"))
    participants = {name: Participant(name=name, is_coming=True) for name in (ANA, DEV)}
    choices = (ShortlistEntry(item=item, title="", facts=[], reason="") for item in picks)
    rounds = [VotingRound(choice=choice, date="", stars={}) for choice in choices]
    rating_gaps = []
    for past_rounds in ([], rounds):
        refresh_shortlist(
            room := Room(id="r", name="", people=participants, evenings=past_rounds), model
        )
        rating_gaps.append(
            sum(entry.expected[DEV] - entry.expected[ANA] for entry in room.shortlist)
        )
    assert rating_gaps[1] > rating_gaps[0]


@pytest.mark.parametrize("bounds", [(1, 5), (0.5, 5), (1, 10), (0, 100), (-2, 2)])
def test_stars_round_trip_on_any_scale(bounds):
    scale = Scale("ratings", *bounds)
    ratings = [convert_stars_to_event(stars, scale)["rating"] for stars in range(1, 6)]
    assert ratings[-1] == bounds[1]
    assert to_stars(ratings, scale) == pytest.approx([1, 2, 3, 4, 5], abs=1e-3)


def test_refit_preserves_keys_and_room_ratings(files, tmp_path):
    state_directory = StateDirectory(tmp_path)
    state_directory.fit(kithrec.Dataset.load(files[0]), "first", Workers())
    room = state_directory.open_club_room(None, False)
    key = next(
        format_key(room, participant.secret)
        for participant in room.people.values()
        if participant.name == "Ana"
    )
    with kithrec.Live(state_directory.model, state_directory.store) as live:
        RoomSession(live, key).set_attendance(True)
        pick = RoomSession(live, format_key(room, room.host_secret)).close_vote().evenings[0].item
        RoomSession(live, key).rate_item(pick, 1)
    state_directory.fit(
        kithrec.Dataset.load([files[0] / "Ana.zip", files[0] / "Cleo.csv"]), "next", Workers()
    )
    assert [
        participant.name
        for participant in state_directory.open_club_room(None, False).people.values()
    ] == ["Ana", "Cleo"]
    with kithrec.Live(state_directory.model, state_directory.store) as live:
        assert RoomSession(live, key).get_view().to_rate.my_stars == 1
        assert (pick, 2) in live.current.data.tables().ratings.filter(user="Ana")[
            "item", "rating"
        ].rows()


def test_guest_search_lists_title_matches_first_and_distinguishes_namesakes(tmp_path):
    rows = [("300", "Quiz Show", "1994"), ("a", "300", "2006"), ("b", "300", "1962")]
    items = pl.DataFrame(rows, ["item", "title", "year"], orient="row")
    likes = items.select("item").join(pl.DataFrame({"user": list("uvw")}), how="cross")
    kithrec.fit(kithrec.Dataset.load(likes, items=items), "popular").save(tmp_path / "m.kith")
    with kithrec.Live(tmp_path / "m.kith", tmp_path / "store.db") as live:
        room = open_room(live.store, "room", None, ["u"])
        options = RoomSession(live, format_key(room, room.guests_secret)).search_titles("300")
    assert [option["title"] for option in options] == ["300 · 2006", "300 · 1962", "Quiz Show"]


def test_requests_are_bounded_in_size_and_rate(room_server):
    room = create_room(room_server)
    assert room["invited"].post("guests", name="x" * limits.MAX_ROOM_BODY_BYTES).status_code == 413
    assert (
        room["invited"].post("guests", name="x" * (limits.MAX_NAME_LENGTH + 1)).status_code == 422
    )
    assert room["invited"].post("guests", name=" ana").status_code == 400
    assert any(room["Ana"].post("vote", item="a").status_code == 429 for _ in range(300))
    assert room["Ben"].post("coming", is_coming=True).status_code == 200


def test_an_erased_member_leaves_the_room(room_server):
    room = create_room(room_server, ["Ana", "leaver"])
    room_server.client.delete("/v1/users/leaver").raise_for_status()
    assert room["leaver"].post("coming", is_coming=True).status_code == 401
    assert [participant["name"] for participant in room["host"].get_view()["people"]] == ["Ana"]


def test_voting_round_in_browsers_survives_a_server_restart(room_server):
    with start_chromium() as browser, ExitStack() as stack:

        def open_link(link, **device):
            page = stack.enter_context(open_browser_page(browser, requests_may_fail=True, **device))
            page.goto(link)
            return page

        def click_button(page, name, index=0):
            page.get_by_role("button", name=name, exact=True).nth(index).click()

        def read_invitation_link(name):
            click_button(host, f"Link for {name}")
            expect(host.get_by_alt_text("QR code")).to_be_visible()
            link = host.locator("dialog a").inner_text()
            click_button(host, "Done")
            return link

        def locate_titles(page):
            return page.locator(".shortlist h3")

        host_link = re.search(r"http\S+/host#\S+", room_server.log.read_text())[0]
        host = open_link(host_link, device=DESKTOP)
        expect(host.locator("footer")).to_have_text("Synthetic ratings, free to use.")
        ana, dev, kim = (
            open_link(read_invitation_link(name)) for name in ("Ana", "<i>Dev", "guests")
        )
        expect(dev.locator("header")).to_contain_text("Hello, <i>Dev.")
        for page in (ana, dev):
            click_button(page, "I\u2019m coming")
        kim.get_by_label("Your name").fill("<b>Kim")
        kim.get_by_label("Or search").fill("otters")
        click_button(kim, "Join")
        expect(kim.get_by_role("alert")).to_contain_text("“otters” is not chosen yet")
        kim.locator("#titles button", has_text="Otters").first.click()
        click_button(kim, "Join")
        expect(ana.get_by_text("Coming: <i>Dev, Ana, <b>Kim")).to_be_visible()
        host.get_by_label("Horror").check()
        get_view = RoomClient(room_server, host_link.partition("#")[2]).get_view
        wait_until(lambda: get_view()["filters"]["without"])
        initial_titles = [choice["title"] for choice in get_view()["shortlist"]]
        for page in (host, ana, dev, kim):
            expect(locate_titles(page)).to_have_text(initial_titles)
        dev.get_by_role("button", name="Veto").first.dblclick()
        expect(locate_titles(kim).first).not_to_have_text(initial_titles[0])
        expect(dev.get_by_text("2 vetoes left")).to_be_visible()
        click_button(ana, "Seen it", 1)
        expect(locate_titles(host).nth(1)).not_to_have_text(initial_titles[1])
        click_button(ana, "Vote", 3)
        expect(host.locator(".leading h3")).to_have_text(initial_titles[3])

        room_server.kill_process()
        expect(kim.get_by_role("alert")).to_contain_text("cannot be reached")
        room_server.start_process()
        assert "Learning" not in room_server.log.read_text()
        expect(kim.get_by_role("alert")).to_be_hidden()
        click_button(kim, "Vote", 3)
        expect(host.locator(".leading .votes")).to_have_text("2 votes")
        click_button(host, "Close the vote")
        for page in (host, ana, dev, kim):
            expect(page.locator(".winner h2")).to_have_text(initial_titles[3])
        click_button(ana, "5 stars")
        expect(ana.get_by_text("Thank you")).to_be_visible()
        click_button(host, "Start the next evening")
        expect(kim.locator("header")).to_contain_text("no longer works")
        expect(dev.get_by_text(f"How was {initial_titles[3]}?")).to_be_visible()
        assert ana.evaluate("document.documentElement.scrollWidth <= innerWidth")
    listed = room_server.post("recommend", user="Ana", n=500).json()["items"]
    assert not {initial_titles[1], initial_titles[3]} & {
        entry["title"].partition(" (")[0] for entry in listed
    }


def test_only_the_lan_flag_accepts_remote_clients(room_server, files, tmp_path):
    """The server and the client run in two network namespaces, joined by a veth pair."""
    names = [f"kithrec-{uuid.uuid4().hex[:8]}" for _ in range(2)]
    if not shutil.which("ip") or subprocess.run(["ip", "netns", "add", names[0]]).returncode:
        pytest.skip("Network namespaces need root and iproute2.")
    server_prefix, client_prefix = (["ip", "netns", "exec", name] for name in names)
    client_script = (
        "import httpx2, sys; headers = {'authorization': 'Bearer ' + sys.argv[2]};"
        "print([httpx2.get(sys.argv[1] + path, headers=headers, timeout=99, trust_env=False)"
        ".status_code for path in ('/v1/room/view', '/v1/model', '/v1/users')])"
    )
    shutil.copytree(files[0] / "_club", tmp_path / "home")
    command = [*KITHREC, "club", files[0], "--background", files[1], "--home", tmp_path / "home"]
    try:
        for step in (
            f"netns add {names[1]}",
            f"-n {names[0]} link add wlan0 type veth peer name wlan0 netns {names[1]}",
            *(
                f"-n {name} addr add 192.168.7.{host_number}/24 dev wlan0"
                for host_number, name in enumerate(names, 2)
            ),
            *(f"-n {name} link set {link} up" for name in names for link in ("lo", "wlan0")),
        ):
            subprocess.run(["ip", *step.split()], check=True)
        outcomes = {}
        for flags in ([], ["--lan"]):
            request_options = {"stderr": subprocess.PIPE, "text": True}
            environment = os.environ | {"KITHREC_TOKEN": ""}
            with subprocess.Popen(
                [*server_prefix, *command, *flags], env=environment, **request_options
            ) as server_process:
                links = (
                    re.search(r"//(\S+):8000/host#(\S+)", line) for line in server_process.stderr
                )
                host, key = next(filter(None, links)).groups()
                client_command = [
                    *client_prefix,
                    sys.executable,
                    "-c",
                    client_script,
                    "http://192.168.7.2:8000",
                    key,
                ]
                client_result = subprocess.run(
                    client_command, stdout=subprocess.PIPE, **request_options
                )
                outcomes[host] = (
                    client_result.stdout.strip() or "ConnectError" in client_result.stderr
                )
                server_process.terminate()
        assert outcomes == {"127.0.0.1": True, "192.168.7.2": "[200, 401, 401]"}
    finally:
        for name in names:
            subprocess.run(["ip", "netns", "delete", name])
