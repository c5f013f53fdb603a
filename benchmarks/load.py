"""Servers on loopback, and a bounded HTTP load generator for them."""

import asyncio
import json
import re
import socket
import subprocess
import time
from contextlib import contextmanager
from functools import cache
from itertools import cycle, islice

import httpx2
import psutil

import kithrec
from benchmarks.common import load_dataset

CLIENT_COUNT = 32
DURATION_SECONDS = 3
MAX_REQUESTS = 200_000
ROUND_COUNT = 3


@contextmanager
def run_server(*command):
    """Run `command` with a free port appended, and yield the port and the process once ready."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    process = subprocess.Popen([*map(str, command), str(port)], stderr=subprocess.DEVNULL)
    try:
        for _ in range(2400):
            try:
                httpx2.get(f"http://127.0.0.1:{port}/v1/ready", timeout=120)
                break
            except httpx2.TransportError:
                time.sleep(0.05)
        yield port, psutil.Process(process.pid)
    finally:
        process.terminate()
        process.wait()


async def _run_client(port, requests, deadline, success_flags):
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    while time.perf_counter() < deadline and (request := next(requests, None)):
        writer.write(request)
        headers = await reader.readuntil(b"\r\n\r\n")
        await reader.readexactly(int(re.search(rb"content-length: (\d+)", headers)[1]))
        success_flags.append(headers.startswith(b"HTTP/1.1 200"))
    writer.close()


def generate_load(port, route, bodies, duration=DURATION_SECONDS, max_requests=MAX_REQUESTS):
    """Post `bodies` in a cycle, and return the requests per second and the failure count.

    A dropped connection raises an error.
    """
    headers = f"POST /v1/{route} HTTP/1.1\r\nhost: localhost\r\ncontent-type: application/json\r\n"
    encoded_requests = [
        f"{headers}content-length: {len(body)}\r\n\r\n{body}".encode()
        for body in map(json.dumps, bodies)
    ]
    requests = islice(cycle(encoded_requests), max_requests)
    success_flags, start_time = [], time.perf_counter()

    async def run_clients():
        deadline = start_time + duration
        await asyncio.gather(
            *(_run_client(port, requests, deadline, success_flags) for _ in range(CLIENT_COUNT))
        )

    asyncio.run(run_clients())
    return len(success_flags) / (time.perf_counter() - start_time), success_flags.count(False)


@cache
def fit_served_model():
    return kithrec.fit(load_dataset("epinions"))
