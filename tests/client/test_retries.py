"""The client's retries and errors, against a mock transport."""

import email.utils
import time

import httpx2
import pytest

from kithrec import Client, KithrecError
from kithrec.errors import (
    BadRowError,
    ServerUnavailableError,
    StoreUnavailableError,
    UnknownIdError,
)

EVENTS = [{"user": "ana", "item": "a"}]
REPLY = {"stored": 1, "model_version": "1", "user": "ana", "known": True, "items": [], "notes": []}


def create_error_response(status, **headers):
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    return httpx2.Response(status, json={"detail": "The cause."}, headers=headers)


def create_client(*failures, **options):
    """Return a client that meets `failures` and then succeeds, and the list of its requests."""
    requests = []

    def handle_request(request):
        requests.append(request)
        if len(requests) > len(failures):
            return httpx2.Response(200, json=REPLY)
        if isinstance(failure := failures[len(requests) - 1], Exception):
            raise failure
        return failure

    transport = httpx2.MockTransport(handle_request)
    return Client("http://localhost", transport=transport, **options), requests


@pytest.fixture(autouse=True)
def delays(monkeypatch):
    recorded = []
    monkeypatch.setattr("kithrec.client.session.sleep", recorded.append)
    return recorded


def test_write_is_retried_with_the_same_key_and_body():
    client, requests = create_client(httpx2.ReadTimeout(""), httpx2.Response(502))
    assert client.add_events(iter(EVENTS)).stored == 1
    client.add_events(EVENTS)
    keys = [request.headers["idempotency-key"] for request in requests]
    assert keys[0] == keys[1] == keys[2] != keys[3]
    assert {request.content for request in requests} == {b'{"events":[{"user":"ana","item":"a"}]}'}


@pytest.mark.parametrize(
    ("failure", "is_retried"),
    [
        (httpx2.ConnectError(""), True),
        (create_error_response(429), True),
        (httpx2.ReadTimeout(""), False),
        (httpx2.RemoteProtocolError(""), False),
        (httpx2.Response(504), False),
    ],
)
def test_recorded_request_is_retried_only_if_it_was_not_executed(failure, is_retried):
    assert create_client(failure)[0].recommend_items("ana").known
    client, requests = create_client(failure)
    if is_retried:
        client.recommend_items("ana", scenario="home")
    else:
        with pytest.raises(ServerUnavailableError):
            client.recommend_items("ana", scenario="home")
    assert len(requests) == 1 + is_retried


def test_retry_after_is_honoured(delays):
    date = email.utils.formatdate(time.time() + 25, usegmt=True)
    failures = [create_error_response(503, retry_after=value) for value in ("5", date, "soon")]
    create_client(*failures)[0].add_events(EVENTS)
    assert delays[0] == 5
    assert 5 < delays[1] <= 25
    assert 0.5 <= delays[2] <= 1


def test_long_retry_after_raises_at_once(delays):
    with pytest.raises(StoreUnavailableError):
        create_client(create_error_response(503, retry_after="3600"))[0].add_events(EVENTS)
    assert delays == []


@pytest.mark.parametrize(
    ("status", "error_class", "request_count"),
    [
        (400, KithrecError, 1),
        (401, KithrecError, 1),
        (404, UnknownIdError, 1),
        (422, BadRowError, 1),
        (429, ServerUnavailableError, 3),
        (500, ServerUnavailableError, 1),
        (503, StoreUnavailableError, 3),
    ],
)
def test_status_becomes_an_error_class(status, error_class, request_count):
    client, requests = create_client(*[create_error_response(status)] * 9, max_retries=2)
    with pytest.raises(KithrecError, match="The cause") as caught:
        client.add_events(EVENTS)
    assert (caught.type, len(requests)) == (error_class, request_count)


@pytest.mark.parametrize("status", [200, 301, 404])
def test_reply_of_another_program_is_a_plain_error(status):
    response = httpx2.Response(status, text="<html>", headers={"location": "/login"})
    with pytest.raises(KithrecError) as caught:
        create_client(response)[0].get_model()
    assert caught.type is KithrecError


def test_every_phase_has_the_timeout():
    client, requests = create_client(timeout=2)
    client.add_events(EVENTS)
    assert set(requests[0].extensions["timeout"].values()) == {2}


@pytest.mark.parametrize(
    "arguments",
    [{"url": "localhost:8000"}, {"token": "secret\n"}, {"timeout": 0}, {"max_retries": -1}],
)
def test_invalid_argument_is_named(arguments):
    with pytest.raises(KithrecError, match=f"`{next(iter(arguments))}`"):
        Client(**{"url": "http://localhost"} | arguments)
