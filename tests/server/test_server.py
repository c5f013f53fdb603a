"""A real server: reloading, stopping, abandoned requests and a proxy in front."""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import httpx2
import psutil
import pytest

from kithrec.server import limits
from tests.helpers import ANA, fit_demo_model, get_item_ids, load_demo_dataset
from tests.servers import Server
from tests.test_docs import PAGES, find_code_blocks
from tests.waiting import wait_until

TOKEN = "a token of some length"


@pytest.fixture
def path(demo_directory, tmp_path):
    return Path(shutil.copy(demo_directory / "town.kith", tmp_path))


def list_mapped_copies(server):
    children = psutil.Process(server.process.pid).children()
    return [area.path for child in children for area in child.memory_maps() if ".copy" in area.path]


@pytest.mark.parametrize("workers", [1, 2])
def test_reloading_drops_nothing_and_survives_damage(path, workers):
    old, new = (get_item_ids(fit_demo_model(name).recommend(ANA)) for name in ("blend", "popular"))
    with Server("serve", path, "--workers", workers) as server:

        def collect_lists_until(message):
            replies = []

            def is_logged():
                replies.append(server.request_items("recommend", user=ANA))
                return server.log.read_text().count(message) >= workers

            wait_until(is_logged)
            return replies

        if workers > 1:
            wait_until(lambda: len(list_mapped_copies(server)) == 2)
            assert len(set(list_mapped_copies(server))) == 1
        with path.open("r+b") as file:  # In place, as a careless copy would.
            file.truncate(100)
        assert all(reply == old for reply in collect_lists_until("Keeping the old model"))
        fit_demo_model("popular").save(path)
        assert all(reply in (old, new) for reply in collect_lists_until("Now serving"))
        assert server.request_items("recommend", user=ANA) == new
        assert 'outcome="loaded"' in server.client.get("/v1/metrics").text
        assert server.read_metric("model_age_seconds") < 60


def test_workers_follow_each_other_and_end_with_their_parent(path, tmp_path):
    with Server("serve", path, "--workers", 2, "--store", tmp_path / "events.db") as server:
        wait_until(lambda: len(list_mapped_copies(server)) == 2)
        top = server.request_items("recommend", user=ANA)[0]
        server.post("events", events=[{"user": ANA, "item": top}]).raise_for_status()

        def request_list():  # A new connection may reach either worker.
            reply = httpx2.post(f"{server.address}/v1/recommend", json={"user": ANA}, timeout=60)
            return [entry["item"] for entry in reply.json()["items"]]

        wait_until(lambda: all(top not in request_list() for _ in range(20)), 10)
        children = psutil.Process(server.process.pid).children()
        server.process.kill()

        def is_gone(child):
            try:
                return child.status() == psutil.STATUS_ZOMBIE
            except psutil.NoSuchProcess:
                return True

        wait_until(lambda: all(map(is_gone, children)))
        assert list(server.directory.rglob("*.copy")) == []


def send_raw_request(server, route, body, length=None):
    connection = socket.create_connection(("127.0.0.1", server.port))
    head = f"POST /v1/{route} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {length or len(body)}"
    connection.sendall(f"{head}\r\n\r\n{body}".encode())
    return connection


def test_neither_abandoned_nor_stalled_requests_hold_it_up(path):
    large = {"members": [*load_demo_dataset().users, *range(1500)], "n": 50}
    with Server("serve", path) as server:
        abandoned = [
            send_raw_request(server, "group", json.dumps(large))
            for _ in range(limits.MAX_PENDING_LARGE_REQUESTS)
        ]
        server.client.get("/v1/health")  # The server has now accepted the earlier connections.
        for connection in abandoned:
            connection.close()
        wait_until(lambda: 'status="499"' in server.client.get("/v1/metrics").text)
        wait_until(lambda: server.post("group", **large).status_code == 200)
        with send_raw_request(server, "recommend", "{", length=100):
            server.client.get("/v1/health")
            server.stop_process()


def test_schemathesis_finds_no_server_error(path, tmp_path):
    with Server("serve", path, "--store", tmp_path / "events.db", "--fold-every", 1e6) as server:
        checks = "not_a_server_error,response_schema_conformance,status_code_conformance"
        command = [Path(sys.executable).with_name("schemathesis"), "run", "--checks", checks]
        command += [f"{server.address}/openapi.json", "--max-examples", "25", "--seed", "0"]
        command += ["--phases", "examples,fuzzing", "--suppress-health-check", "all"]
        command += ["--request-timeout", "120"]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
        assert result.returncode == 0, result.stdout + server.log.read_text()
        server.client.delete("/v1/users/nobody").raise_for_status()  # This starts a model update.
        wait_until(
            lambda: (
                server.read_metric("events_waiting") == 0 or "could not" in server.log.read_text()
            )
        )
        assert "could not" not in server.log.read_text()


@pytest.mark.parametrize("passes_host", [True, False])
def test_it_works_behind_nginx_as_the_manual_sets_it_up(path, tmp_path, passes_host):
    nginx = shutil.which("nginx", path=f"{os.environ['PATH']}:/usr/sbin")
    if nginx is None and not os.environ.get("CI"):
        pytest.skip("Install nginx to run this.")
    exposure = ["--allow-host", "rec.example.org:443", "--store", tmp_path / "events.db"]
    with Server("serve", path, *exposure, token=TOKEN) as server:
        [(_, site)] = find_code_blocks(PAGES["docs/guides/operations.md"], "nginx")
        site = site.replace(":8000", f":{server.port}")
        site = re.sub(
            r"listen .*;", f"listen unix:{tmp_path}/socket;", re.sub(r"ssl_.*;", "", site)
        )
        if not passes_host:  # As nginx does unless told otherwise.
            site = site.replace("$http_host", f"127.0.0.1:{server.port}")
        kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        temporary_paths = "".join(f"{kind}_temp_path {tmp_path};" for kind in kinds)
        (tmp_path / "nginx.conf").write_text(
            f"daemon off; master_process off; pid {tmp_path}/pid; events {{}}"
            f"http {{ access_log off; {temporary_paths} {site} }}"
        )
        proxy = subprocess.Popen([nginx, "-e", "stderr", "-c", tmp_path / "nginx.conf"])
        try:
            wait_until((tmp_path / "socket").exists)
            transport = httpx2.HTTPTransport(uds=str(tmp_path / "socket"))
            client = httpx2.Client(
                transport=transport, base_url="http://rec.example.org", timeout=60
            )
            page = {"origin": "https://rec.example.org", "authorization": f"Bearer {TOKEN}"}
            events = {"events": [{"user": "Kim " * 100, "item": "f101"}] * 5000}
            replies = [
                *map(client.get, ("/", "/docs", "/openapi.json")),
                client.get("/v1/health", headers={"host": "10.0.0.7"}),
                client.post("/v1/recommend", json={"user": ANA}, headers=page),
                client.post("/v1/events", json=events, headers=page),
                client.delete("/v1/users/a%2Fb", headers=page),
                client.post("/v1/recommend", json={"user": ANA}),
                client.post(
                    "/v1/trending", json={}, headers=page | {"origin": "https://a.example"}
                ),
            ]
            assert [reply.status_code for reply in replies] == [200] * 7 + [401, 403]
        finally:
            proxy.terminate()
            proxy.wait()
