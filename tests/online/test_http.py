"""The parts of the HTTP API that concern the store."""

from contextlib import contextmanager

from fastapi.testclient import TestClient

import kithrec
from kithrec.server.app import create_app
from kithrec.server.settings import Settings
from tests.helpers import ANA, BEN, fit_quickly, parse_dataset
from tests.stores import build_events
from tests.waiting import wait_until


@contextmanager
def open_client(path, store, **settings):
    app = create_app(Settings(str(path), store=store and str(store), train=False, **settings))
    with TestClient(app, "http://localhost/v1") as client:
        yield client


def test_a_user_is_shown_with_the_origin_of_each_row(tmp_path, store):
    fit_quickly(parse_dataset("ana a 4.1, ben a 1", "ana ben"), "popular").save(
        path := tmp_path / "model.kith"
    )
    with open_client(path, store) as client:
        client.post("events", json={"events": build_events("ana", "b", kind="view", id="e1")})
        client.post("links", json={"links": [{"user": "ana", "friend": "cy", "weight": 2}]})
        reply = client.get("users/ana").json()
        fields = ("item", "kind", "rating", "id", "origin")
        assert [tuple(event[field] for field in fields) for event in reply["events"]] == [
            ("b", "view", None, "e1", "store"),
            ("a", "rating", 4.1, None, "source"),
        ]
        assert [(link["friend"], link["weight"]) for link in reply["links"]] == [
            ("cy", 2),
            ("ben", 1),
        ]
        version = client.get("model").json()["model_version"]
        kithrec.update(path, store=store)
        wait_until(lambda: client.get("model").json()["model_version"] != version)
        assert client.get("users/ana").json() == reply
        client.delete("users/ben")
        assert [link["friend"] for link in client.get("users/ana").json()["links"]] == ["cy"]
        assert [client.get(f"users/{user}").status_code for user in ("ben", "nobody")] == [404] * 2


def test_every_list_names_the_model_version(path):
    with open_client(path, None) as client:
        version = client.get("model").json()["model_version"]
        assert version == kithrec.load(path).version
        for route, body in {
            "recommend": {"user": ANA},
            "group": {"members": [ANA, BEN]},
            "pick": {"members": [ANA, BEN]},
            "trending": {},
            "audience": {"item": "f101"},
        }.items():
            assert client.post(route, json=body).json()["model_version"] == version
        reply = client.post("similar", json={"item": "f101"})
        assert (type(reply.json()), reply.headers["kithrec-model-version"]) == (list, version)
        assert client.get(f"users/{ANA}").json()["events"]


def test_the_idempotency_key_header_and_overlong_ids(path, tmp_path):
    with open_client(path, tmp_path / "events.db") as client:

        def post_events(user, **headers):
            return client.post(
                "events", json={"events": build_events(user, "f101")}, headers=headers
            )

        key = {"Idempotency-Key": "a"}
        replies = [post_events("Kim", **key), post_events("Kim", **key), post_events("Kim")]
        assert [reply.json()["stored"] for reply in replies] == [1, 0, 1]
        assert post_events("Sam", **key).status_code == post_events(10**600).status_code == 422
        assert client.post("rooms", json={"id": "r", "members": [10**600]}).status_code == 422
        assert client.delete(f"users/{10**600}").status_code == 200


def test_a_server_without_rooms_starts_from_an_empty_store(tmp_path):
    path, store = tmp_path / "model.kith", tmp_path / "events.db"
    kithrec.fit(store=store).save(path)
    with open_client(path, store, rooms=False) as client:
        assert client.post("rooms", json={"id": "r"}).status_code == 404
        assert client.get("http://localhost/room").status_code == 404
        assert "/v1/rooms" not in client.get("http://localhost/openapi.json").json()["paths"]
        for route, body in {
            "recommend": {"user": "Kim", "explain": True},
            "group": {"members": ["Kim", "Sam"]},
            "pick": {"members": ["Kim", "Sam"]},
            "trending": {},
            "people": {"user": "Kim"},
        }.items():
            assert client.post(route, json=body).status_code == 200
        for route in ("items?q=a", "users?q=a", "columns", "model"):
            assert client.get(route).status_code == 200
