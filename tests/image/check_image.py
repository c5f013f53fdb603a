"""The Dockerfile and the compose file. These checks need root, so `.ci/run` names this file."""

import json
import os
import secrets
import signal
import socket
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psycopg
import pytest

import kithrec
from kithrec.data.demo import DEMO_GROUP, demo_tables
from tests.image.dockerfile import LocalImage
from tests.waiting import wait_until

ROOT = Path(__file__).parents[2]
SECRETS = {"KITHREC_TOKEN": secrets.token_hex(), "POSTGRES_PASSWORD": secrets.token_hex()}


def run_compose_config(variables):
    command = ["docker-compose", "--env-file", os.devnull, "config", "--format", "json"]
    environment = {"PATH": os.environ["PATH"]} | variables
    return subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)


@pytest.fixture(scope="module")
def services():
    process = run_compose_config(SECRETS)
    assert (process.returncode, process.stderr) == (0, "")
    return json.loads(process.stdout)["services"]


@pytest.fixture
def image():
    with tempfile.TemporaryDirectory() as directory:
        Path(directory).chmod(0o755)
        yield LocalImage(ROOT, Path(directory))


@contextmanager
def run_service(image, service, overrides):
    """Run a compose `service` from `image`, and wait until its health check passes."""
    [volume] = service["volumes"]
    data_directory = image.working_directory.relative_to(image.prefix)
    assert Path(volume["target"]) == image.default_prefix / data_directory
    environment = service["environment"] | overrides
    command = [*image.entrypoint, *service["command"]]
    with image.start_process(command, environment, start_new_session=True) as process:

        def is_healthy():
            assert process.poll() is None
            health_check = service["healthcheck"]["test"][1:]
            probe = image.start_process(health_check, environment, stderr=subprocess.DEVNULL)
            return probe.wait() == 0

        try:
            wait_until(is_healthy)
            yield
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGTERM)


@pytest.mark.parametrize("missing_name", SECRETS)
def test_compose_file_has_no_default_secret(missing_name):
    process = run_compose_config(SECRETS | {missing_name: ""})
    assert process.returncode != 0
    assert f"Set {missing_name}" in process.stderr


def test_only_the_server_is_published_and_only_on_loopback(services):
    addresses = {
        name: [port["host_ip"] for port in service.get("ports", ())]
        for name, service in services.items()
    }
    assert addresses == {"database": [], "trainer": [], "server": ["127.0.0.1"]}


def test_services_start_from_an_empty_store_and_compile_nothing(services, image, postgres):
    assert image.user_id != 0
    cache_directory = Path(image.environment["NUMBA_CACHE_DIR"])

    def list_kernel_files():
        return {(path, path.stat().st_mtime_ns) for path in cache_directory.rglob("*.nbc")}

    assert (built_kernels := list_kernel_files())
    database_user = services["database"]["environment"]["POSTGRES_USER"]
    with psycopg.connect(postgres.url, autocommit=True) as connection:
        connection.execute(f"CREATE ROLE {database_user} LOGIN")
        connection.execute(f"CREATE DATABASE {database_user} OWNER {database_user}")
    Path(postgres.directory).chmod(0o755)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    overrides = {
        "PGHOST": postgres.directory,
        "KITHREC_SERVE_HOST": "127.0.0.1",
        "KITHREC_SERVE_PORT": str(port),
    }
    tables = demo_tables(seed=1)  # The build uses another seed.
    with ExitStack() as stack:
        for name in ("trainer", "server"):
            stack.enter_context(run_service(image, services[name], overrides))
        client = kithrec.Client(f"http://127.0.0.1:{port}", SECRETS["KITHREC_TOKEN"], timeout=120)
        stack.enter_context(client)
        assert client.recommend_items(DEMO_GROUP[0]).items == []
        client.add_events(tables["ratings"].to_dicts())
        client.add_items(tables["items"].to_dicts())
        client.add_links(tables["links"].to_dicts())
        wait_until(lambda: client.get_model().rows == len(tables["ratings"]))
        [entry] = client.recommend_items(DEMO_GROUP[0], n=1, explain=True).items
        client.add_events([{"user": "newcomer", "item": entry.item, "rating": 5}])
        assert len(client.recommend_items("newcomer").items) == 10
        assert len(client.recommend_group(DEMO_GROUP, explain=True).items) == 10
        assert len(client.pick_items(DEMO_GROUP).items) == 3
        assert len(client.list_similar_items(entry.item).items) == 10
        assert len(client.list_trending_items().items) == 10
    assert list_kernel_files() - built_kernels == set()
