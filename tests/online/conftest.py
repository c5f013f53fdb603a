import uuid

import psycopg
import pytest

from tests.helpers import fit_demo_model
from tests.postgres import run_postgres
from tests.stores import open_live


@pytest.fixture(scope="session")
def shared_postgres():
    with run_postgres() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgresql"])
def store(request, tmp_path):
    """The address of a missing store. A new database is quicker to create than a server."""
    if request.param == "sqlite":
        return str(tmp_path / "events.db")
    url, name = request.getfixturevalue("shared_postgres").url, f"test_{uuid.uuid4().hex}"
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
    return url.replace("/postgres?", f"/{name}?")


@pytest.fixture
def path(tmp_path):
    fit_demo_model("popular").save(tmp_path / "model.kith")
    return tmp_path / "model.kith"


@pytest.fixture
def live(path, tmp_path):
    with open_live(path, tmp_path / "events.db") as live:
        yield live
