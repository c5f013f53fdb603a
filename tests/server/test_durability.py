"""Real servers and trainers on one store, with processes killed and the database failing."""

import math
import os
import random
import signal
import socket
import subprocess
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

import httpx2
import psutil
import pytest

import kithrec
from tests.helpers import ANA, KITHREC, fit_demo_model
from tests.servers import Server
from tests.stores import build_events, fetch_store_rows
from tests.waiting import wait_until

ITEM_IDS = [f"f10{number}" for number in range(1, 6)]
#: The minimum number of acknowledged events, which is divided evenly among the faults.
MIN_EVENT_COUNT = int(os.environ.get("KITHREC_DURABILITY_EVENTS", "400"))


def save_model(path):
    fit_demo_model("popular").save(path)
    return path


def wait_for_child(server, command_part):
    def find_child():
        for child in psutil.Process(server.process.pid).children():
            with suppress(psutil.NoSuchProcess):
                if command_part in " ".join(child.cmdline()):
                    return child
        return None

    return wait_until(find_child)


def kill_child(server, command_part):
    def try_to_kill():
        with suppress(psutil.NoSuchProcess):  # A trainer may have finished already.
            wait_for_child(server, command_part).kill()
            return True
        return False

    wait_until(try_to_kill)


def kill_process_group(server):
    server.kill_process()
    server.start_process()


def terminate_server(server):
    server.stop_process()
    server.start_process()


def kill_during_training(server):
    wait_for_child(server, "kithrec.training.trainer")
    kill_process_group(server)


def kill_during_startup(server):
    server.kill_process()
    copies = set(server.directory.glob("kithrec-serve-*/*.copy"))
    server.spawn_process()
    wait_until(lambda: set(server.directory.glob("kithrec-serve-*/*.copy")) - copies)
    kill_process_group(server)


def kill_main_process(server):
    server.process.kill()
    server.process.wait()

    def is_port_closed():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", server.port)) != 0

    wait_until(is_port_closed)  # The workers stop by themselves.
    kill_process_group(server)


def crash_postgres(postgres):
    postgres.kill_process()
    postgres.start_process()


def fill_disk(server, failures):
    """Limit the size of the server's files until one of its writes has failed."""
    process, unlimited = psutil.Process(server.process.pid), psutil.RLIM_INFINITY
    failures.discard((server, 503))
    process.rlimit(psutil.RLIMIT_FSIZE, (4096, unlimited))
    wait_until(lambda: (server, 503) in failures)
    process.rlimit(psutil.RLIMIT_FSIZE, (unlimited, unlimited))


def test_every_acknowledged_event_is_there_exactly_once(store, tmp_path, request):
    paths = [save_model(tmp_path / f"{name}.kith") for name in ("first", "second")]
    first, second = (
        Server("serve", path, "--store", store, "--fold-every", 0, "--workers", worker_count)
        for worker_count, path in enumerate(paths, 1)
    )
    rng, stop, acknowledged, failures = random.Random(0), threading.Event(), [], set()
    faults = [
        partial(kill_process_group, first),
        partial(terminate_server, first),
        partial(kill_child, first, "kithrec.training.trainer"),
        partial(kill_during_training, first),
        partial(kill_during_startup, first),
        partial(kill_child, second, "spawn_main"),  # A worker.
        partial(kill_main_process, second),
        partial(crash_postgres, request.getfixturevalue("postgres"))
        if "://" in store
        else partial(fill_disk, first, failures),
    ]

    def post_batch(user):
        """The events have neither times nor ids, so only the key makes a retry safe."""
        body, headers = {"events": build_events(user, *ITEM_IDS)}, {"idempotency-key": user}
        with suppress(httpx2.TransportError):
            server = rng.choice([first, second])
            status = server.client.post("/v1/events", json=body, headers=headers).status_code
            if status == 200:
                return True
            failures.add((server, status))
        return False

    def send_batches(sender):
        while not stop.wait(0.02):
            user = f"{sender}-{len(acknowledged)}"
            wait_until(lambda user=user: post_batch(user))
            acknowledged.append(user)

    def wait_for_more_writes():
        target_count = len(acknowledged) + math.ceil(MIN_EVENT_COUNT / len(ITEM_IDS) / len(faults))
        while (count := len(acknowledged)) < target_count:  # The timeout applies to each write.
            wait_until(lambda count=count: len(acknowledged) > count)

    with first, second, ThreadPoolExecutor() as pool:
        senders = [pool.submit(send_batches, name) for name in "xyz"]
        try:
            for inject_fault in faults:
                wait_for_more_writes()
                inject_fault()
            wait_for_more_writes()
        finally:
            stop.set()
        for sender in senders:
            sender.result()
    assert {status for _, status in failures} <= {503}
    expected = dict.fromkeys(acknowledged, len(ITEM_IDS))
    assert (
        dict(fetch_store_rows(store, "SELECT user_id, count(*) FROM kithrec_events GROUP BY 1"))
        == expected
    )
    for path in paths:
        users = kithrec.update(path).data.tables().ratings["user"]
        assert Counter(users.filter(users.str.contains("^[xyz]-"))) == expected


@pytest.mark.parametrize("fault", ["full disk", "database down"])
def test_writes_get_a_503_and_lists_go_on(fault, tmp_path, request):
    postgres = request.getfixturevalue("postgres") if fault == "database down" else None
    store = postgres.url if postgres else tmp_path / "events.db"
    with Server("serve", save_model(tmp_path / "model.kith"), "--store", store) as server:
        first, second = server.request_items("recommend", user=ANA, n=2)
        server.post("events", events=build_events(ANA, first)).raise_for_status()
        process, unlimited = psutil.Process(server.process.pid), psutil.RLIM_INFINITY
        if postgres:
            postgres.kill_process()
        else:
            process.rlimit(psutil.RLIMIT_FSIZE, (4096, unlimited))
        events = build_events(ANA, second)
        reply = server.post("events", events=events)
        assert (reply.status_code, reply.headers["retry-after"]) == (503, "5")
        assert "cannot be used" in reply.json()["detail"]
        assert server.request_items("recommend", user=ANA, n=1) == [second]
        if postgres:
            wait_until(lambda: server.read_metric("store_up") == 0)
            postgres.start_process()
        else:
            process.rlimit(psutil.RLIMIT_FSIZE, (unlimited, unlimited))
        assert server.post("events", events=events).json() == {"stored": 1, "notes": []}
        assert second not in server.request_items("recommend", user=ANA)


def test_a_server_starts_while_postgresql_is_down(postgres, tmp_path):
    postgres.kill_process()
    with Server("serve", save_model(tmp_path / "model.kith"), "--store", postgres.url) as server:
        events = build_events(ANA, top_item := server.request_items("recommend", user=ANA)[0])
        assert (
            server.post("events", events=events).status_code,
            server.read_metric("store_up"),
        ) == (
            503,
            0,
        )
        postgres.start_process()
        wait_until(lambda: server.read_metric("store_up") == 1)
        server.post("events", events=events).raise_for_status()
        assert top_item not in server.request_items("recommend", user=ANA)


def test_one_trainer_feeds_read_only_servers_and_a_third_joins(postgres, tmp_path):
    arguments = [save_model(tmp_path / "model.kith"), "--store", postgres.url]
    first, second, third = (Server("serve", *arguments, "--no-train") for _ in range(3))
    trainer = subprocess.Popen(
        [*KITHREC, "train", *arguments, "--fold-every", "0"], start_new_session=True
    )
    try:
        with first, second:
            first.post("events", events=build_events("Kim", "sequel")).raise_for_status()
            for server in (first, second):
                wait_until(lambda server=server: server.client.get("/v1/items?q=sequel").json())
                assert psutil.Process(server.process.pid).children() == []
            trainer.terminate()
            assert trainer.wait(60) == 130
            top_item = second.request_items("recommend", user="Kim")[0]
            second.post("events", events=build_events("Kim", top_item)).raise_for_status()
            with third:
                replies = [
                    server.post("recommend", user="Kim").json() for server in (second, third)
                ]
                assert replies[0] == replies[1]
                assert top_item not in third.request_items("recommend", user="Kim")
    finally:
        with suppress(ProcessLookupError):
            os.killpg(trainer.pid, signal.SIGKILL)
        trainer.wait()
