"""The client against a real server."""

import re
import shutil
import subprocess
import sys
from datetime import UTC, datetime

import httpx2
import numpy as np
import polars as pl
import pytest

from kithrec import Client, Guest, KithrecError, User
from kithrec.errors import BadRowError, UnknownIdError
from tests.helpers import ANA, BEN, DEV, fit_demo_model
from tests.servers import Server
from tests.waiting import wait_until

TOKEN = "a token of some length"


class RecordingTransport(httpx2.HTTPTransport):
    def __init__(self):
        super().__init__()
        self.requests = set()

    def handle_request(self, request):
        self.requests.add(f"{request.method.lower()} {request.url.path}")
        return super().handle_request(request)


@pytest.fixture(scope="module")
def server(demo_directory, tmp_path_factory):
    directory = tmp_path_factory.mktemp("client")
    model_path = shutil.copy(demo_directory / "town.kith", directory)
    arguments = "serve", model_path, "--store", directory / "events.db", "--no-train"
    with Server(*arguments, token=TOKEN) as server:
        yield server


@pytest.fixture
def client(server):
    with Client(server.address, TOKEN, timeout=120) as client:
        yield client


def get_item_ids(reply):
    return [entry.item for entry in reply.items]


def test_client_imports_no_numerical_library():
    code = """
import sys
sys.modules.update(dict.fromkeys(["numba", "numpy", "polars", "scipy", "sqlalchemy", "fastapi"]))
from kithrec import Client, Guest, KithrecError, User
Client("http://localhost").close()
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_lists_equal_those_of_the_library(client):
    model = fit_demo_model("blend")
    options = {"n": np.int64(4), "where": {"year": {">=": 2000}}, "exclude": pl.Series(["f101"])}
    members = [DEV, User(ANA, ratings={"f161": 5}), Guest("Kim", likes=["f170"])]
    for user in members:
        expected = model.recommend(user, **options)["item"].to_list()
        assert get_item_ids(client.recommend_items(user, **options)) == expected
    expected = model.recommend_group(members, **options)["item"].to_list()
    assert get_item_ids(client.recommend_group(members, **options)) == expected
    expected = model.similar("f102", **options)["item"].to_list()
    assert get_item_ids(client.list_similar_items("f102", **options)) == expected


def test_every_route_outside_rooms_has_a_method(server):
    transport = RecordingTransport()
    with Client(server.address, TOKEN, timeout=120, transport=transport) as client:
        client.check_health()
        client.check_readiness()
        assert client.get_model().model == client.get_model_status().model == "blend"
        assert "kithrec_store_up 1" in client.get_metrics()
        assert client.search_items("f102")[0].item == "f102"
        assert client.look_up_items(["f102", "unknown"]) == client.search_items("f102")
        assert ANA in client.search_users(ANA)
        assert "year" in [column.column for column in client.list_columns()]

        scenario = client.put_scenario("home", {"options": {"n": 2}})
        assert client.list_scenarios() == [client.get_scenario("home")] == [scenario]
        assert client.put_scenario("home", scenario).name == "home"
        replies = [
            client.recommend_items(BEN, scenario="home"),
            client.recommend_group([BEN, DEV], scenario="home"),
            client.pick_items(group="film night", scenario="home"),
            client.list_similar_items("f102", scenario="home"),
            client.list_trending_items(scenario="home"),
        ]
        assert [len(reply.items) for reply in replies] == [2] * 5
        assert len({reply.request_id for reply in replies} - {None}) == 5
        assert len(client.list_people(BEN, n=2).people) == 2
        assert len(client.list_audience("f102", n=2).people) == 2
        page = client.fill_page([{"list": "recommend"}, {"list": "trending"}], user=BEN)
        assert len({item for shelf in page.shelves for item in get_item_ids(shelf)}) == 20
        wait_until(lambda: client.get_scenario_stats("home").variants["default"].requests == 5)
        assert client.get_coverage().listed_items >= 2
        client.delete_scenario("home")

        receipts = [
            client.add_items([{"item": "new", "title": "New"}]),
            client.add_events([{"user": "visitor", "item": "f102"}]),
            client.add_links([{"user": "zoe", "friend": "yan"}]),
            client.add_blocks([{"user": "zoe", "blocked": "xia"}]),
        ]
        assert [receipt.stored for receipt in receipts] == [1] * 4
        assert client.count_daily_events().days[-1].events >= 1
        client.merge_visitor("visitor", into="zoe")
        assert [event.item for event in client.get_user("zoe").events] == ["f102"]
        client.erase_user("zoe")
    routes = [
        f"{method} {re.sub(r'{.*?}', '[^/]+', path)}"
        for path, operations in server.client.get("/openapi.json").json()["paths"].items()
        for method in operations
        if not path.startswith("/v1/room")
    ]
    assert [
        route
        for route in routes
        if not any(re.fullmatch(route, request) for request in transport.requests)
    ] == []


@pytest.mark.parametrize("user", ["a/b?c#d", "..", "100%25", "Zoë 李", 7])
def test_any_id_can_be_read_and_erased(client, user):
    time = datetime(2025, 1, 31, tzinfo=UTC)
    client.add_events(pl.DataFrame({"user": [user], "item": "f102", "time": time}))
    reply = client.get_user(user)
    assert (reply.user, reply.events[0].time) == (str(user), time.timestamp())
    client.erase_user(user)
    with pytest.raises(UnknownIdError):
        client.get_user(user)


def test_write_whose_reply_is_lost_is_stored_once(server):
    class LossyTransport(httpx2.HTTPTransport):
        has_failed = False

        def handle_request(self, request):
            response = super().handle_request(request)
            if not self.has_failed:
                self.has_failed = True
                response.close()
                raise httpx2.ReadError("The connection was reset.")
            return response

    with Client(server.address, TOKEN, timeout=120, transport=LossyTransport()) as client:
        client.add_events([{"user": "retried", "item": "f102"}])
        assert len(client.get_user("retried").events) == 1


def test_errors_have_the_message_of_the_server(server, client):
    with pytest.raises(BadRowError, match=r"events\.0\.item"):
        client.add_events([{"user": "zoe"}])
    with pytest.raises(KithrecError, match="type object cannot be sent"):
        client.add_events([{"user": "zoe", "item": object()}])
    with pytest.raises(UnknownIdError):
        client.list_similar_items("no such item")
    with Client(server.address) as anonymous, pytest.raises(KithrecError, match="No token"):
        anonymous.get_model()
