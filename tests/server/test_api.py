"""The HTTP API, called in process."""

import re
import shutil
import threading

import pytest
from fastapi.testclient import TestClient

from kithrec import Guest, KithrecError, Recommender, User
from kithrec.recommender.engine import Engine
from kithrec.server import limits
from kithrec.server.app import create_app
from kithrec.server.settings import Settings
from tests.helpers import ANA, BEN, DEV, fit_demo_model

TOKEN = "a token of some length"


def create_client(demo_directory, **settings):
    return TestClient(
        create_app(Settings(str(demo_directory / "town.kith"), **settings)), "http://localhost:8000"
    )


@pytest.fixture(scope="module")
def client(demo_directory):
    with create_client(demo_directory) as client:
        yield client


def is_equal_to_table(reply, table):
    return [{name: entry[name] for name in table.columns[1:]} for entry in reply] == table[
        :, 1:
    ].to_dicts()


def test_http_lists_equal_python_lists(client):
    model = fit_demo_model("blend")
    options = {"n": 5, "exclude": ["f101"], "where": {"category": ["Sci-Fi", "Horror"]}}
    inline_data, guest = {"ratings": {"f161": 5}}, {"likes": ["f170"], "friends": [BEN]}
    for body, user in (
        (ANA, ANA),
        ({"id": ANA, **inline_data}, User(ANA, **inline_data)),
        (guest, Guest(**guest)),
    ):
        reply = client.post("/v1/recommend", json={"user": body, "explain": True, **options}).json()
        assert is_equal_to_table(reply["items"], model.recommend(user, explain=True, **options))
    assert is_equal_to_table(
        client.post("/v1/similar", json={"item": "f102", **options}).json(),
        model.similar("f102", **options),
    )
    options |= {"weights": {DEV: 2}, "earlier": ["f102"], "explain": True}
    reply = client.post("/v1/group", json={"members": [ANA, DEV, guest], **options}).json()
    expected = model.group_list([ANA, DEV, Guest(**guest)], **options)
    assert is_equal_to_table(reply["items"], expected.table)
    assert [
        rank for member in reply["members"] for rank in member.pop("places")
    ] == expected.places["place"].to_list()
    assert reply["members"] == expected.members.to_dicts()
    assert is_equal_to_table(
        client.post("/v1/group", json={"group": "film night"}).json()["items"],
        model.recommend_groups().drop("unknown_members"),
    )


def test_unknown_ids_are_served_as_guests_without_suggestions(client):
    reply = client.post("/v1/recommend", json={"user": {"id": "Ana Abra", "friends": ["Ben Abra"]}})
    assert (reply.json()["known"], len(reply.json()["items"])) == (False, 10)
    assert "Abara" not in reply.text
    assert client.post("/v1/group", json={"group": "film nigt"}).json() == {
        "detail": "Unknown group 'film nigt'."
    }


def test_search_status_and_docs_routes_respond(client):
    assert client.get("/v1/items", params={"q": "VESPER orb"}).json() == [
        {"item": "f101", "title": "Orbit of Vesper"}
    ]
    assert client.get("/v1/users", params={"q": "ána ab", "n": 1}).json() == [ANA]
    assert client.get("/v1/model").json()["limits"]["max_n"] == limits.MAX_N
    assert client.get("/v1/ready").status_code == 200
    assert 'route="/v1/items",status="200"' in client.get("/v1/metrics").text
    assets = re.findall(r'(?:src|href)="([^"]+)"', client.get("/docs").text)
    assert assets
    assert all(asset.startswith("/") and client.get(asset).status_code == 200 for asset in assets)


@pytest.mark.parametrize(
    ("path", "body", "expected_text"),
    [
        ("recommend", {"user": ANA, "n": 1001}, "1000"),
        ("recommend", {"user": ANA, "candidates": list(range(100_001))}, "100000"),
        ("recommend", {"user": ANA, "candidates": "ratings.csv"}, "array"),
        ("recommend", {"user": "x" * limits.MAX_BODY_BYTES}, "4,000,000"),
        ("recommend", {"user": ANA, "where": {"town": 1}}, "no column"),
        ("group", {"members": list(range(2001))}, "2000"),
        ("group", {"members": list(range(2000)), "n": 51}, "100,000"),
        ("group", {"members": [ANA], "strategy": "os:system"}, "'fair'"),
        ("group", {"members": [ANA], "strategy_options": {"self": 1}}, "no option"),
        ("group", {}, "at least one member"),
    ],
)
def test_error_responses_name_the_limit(client, path, body, expected_text):
    reply = client.post(f"/v1/{path}", json=body)
    assert 400 <= reply.status_code < 500
    assert expected_text in reply.json()["detail"]


def test_size_limit_applies_to_chunked_body(client):
    assert client.post("/v1/recommend", content=iter([b" " * 10**6] * 5)).status_code == 413


def test_foreign_hosts_and_origins_are_rejected(client):
    def get_status(**headers):
        return client.get(
            "/v1/model", headers={name.replace("_", "-"): value for name, value in headers.items()}
        ).status_code

    assert [get_status(host="rebound.example"), get_status(host="127.0.0.1.example:8000")] == [
        400,
        400,
    ]
    assert [
        get_status(origin="http://localhost:9"),
        get_status(origin="null"),
        get_status(sec_fetch_site="cross-site"),
    ] == [403] * 3
    assert [get_status(origin="http://localhost:8000"), get_status(host="[::1]:8000")] == [200, 200]


@pytest.mark.parametrize(
    "exposure", [{"host": "0.0.0.0"}, {"host": ""}, {"allowed_hosts": ("recs.example",)}]
)
def test_public_host_requires_token_and_disables_user_search(demo_directory, exposure):
    """No socket is bound: the test client calls the application directly."""
    with pytest.raises(KithrecError, match="needs a token"):
        create_client(demo_directory, **exposure)
    client = create_client(demo_directory, token=TOKEN, **exposure)
    assert {
        client.get(path).status_code for path in ("/", "/static/page.js", "/docs", "/v1/health")
    } == {200}
    assert {client.get(path).status_code for path in ("/v1/model", "/v1/metrics", "/v1/items")} == {
        401
    }
    assert client.get("/v1/model", headers={"authorization": "Bearer wrong"}).status_code == 401
    client.headers["authorization"] = f"Bearer {TOKEN}"
    assert [client.get(path).status_code for path in ("/v1/model", "/v1/users")] == [200, 403]


def test_internal_error_response_has_no_traceback(client, monkeypatch):
    monkeypatch.setattr(Engine, "describe_model", lambda _: open("/secret/path"))  # noqa: PTH123, SIM115
    reply = client.get("/v1/model")
    assert reply.status_code == 500
    assert "secret" not in reply.text


def test_large_group_does_not_block_small_requests(client, monkeypatch):
    started, release, original_method = threading.Event(), threading.Event(), Recommender.group_list

    def block_large_group(self, members, **options):
        if len(members) > 100:
            started.set()
            release.wait(30)
        return original_method(self, members, **options)

    monkeypatch.setattr(Recommender, "group_list", block_large_group)
    large_request = threading.Thread(
        target=client.post, args=["/v1/group"], kwargs={"json": {"members": list(range(1000))}}
    )
    large_request.start()
    assert started.wait(30)
    statuses = [
        client.post("/v1/recommend", json={"user": ANA}).status_code,
        client.post("/v1/group", json={"members": [ANA, DEV]}).status_code,
    ]
    assert (statuses, large_request.is_alive()) == ([200, 200], True)
    release.set()
    large_request.join()


def test_schema_examples_succeed_and_contain_no_user_id(demo_directory, tmp_path):
    shutil.copy(demo_directory / "town.kith", tmp_path)
    with create_client(tmp_path, token=TOKEN, store=str(tmp_path / "events.db")) as client:
        schema = client.get("/openapi.json").json()
        assert ANA not in str(schema)
        client.headers["authorization"] = f"Bearer {TOKEN}"
        posts = {
            path: operations["post"]
            for path, operations in schema["paths"].items()
            if "post" in operations and "room" not in path
        }
        assert len(posts) == 14
        for path, post in posts.items():
            assert post["security"] == [{"token": []}]
            example = post["requestBody"]["content"]["application/json"]["example"]
            assert client.post(path, json=example).status_code == 200
        error_response = client.post(
            "/v1/links", json={"links": [{"user": 1, "friend": 2}, {"user": 1}]}
        )
        assert (error_response.status_code, error_response.json()["detail"]) == (
            422,
            "links.1.friend: Field required.",
        )


def test_writes_and_user_lists_are_disabled_unless_enabled(demo_directory):
    with create_client(demo_directory, people_search=False) as client:
        bodies = {"events": {"events": []}, "people": {"user": ANA}, "audience": {"item": "f101"}}
        replies = [client.post(f"/v1/{route}", json=body) for route, body in bodies.items()]
        assert {reply.status_code for reply in [*replies, client.delete(f"/v1/users/{ANA}")]} == {
            403
        }
        proxied = client.post("/v1/trending", json={}, headers={"x-forwarded-for": "192.0.2.1"})
        assert "has no token" in proxied.json()["detail"]
        client.post("/v1/recommend", json={"user": "nobody", "n": 1000})
        metrics = client.get("/v1/metrics").text
        assert "kithrec_unknown_users_total 1.0" in metrics
        assert "kithrec_short_lists_total 1.0" in metrics
