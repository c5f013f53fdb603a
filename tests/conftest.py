"""Fixtures that are shared by all tests."""

import os
from pathlib import Path

import pytest
from hypothesis import settings

import kithrec
from kithrec.cli.main import run
from tests.postgres import run_postgres

settings.register_profile("quick", max_examples=60, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def demo_directory(tmp_path_factory):
    from tests.helpers import fit_demo_model, load_demo_tables

    directory = tmp_path_factory.mktemp("town")
    for name, table in load_demo_tables().items():
        kithrec.write_table(table, directory / f"{name}.csv")
    fit_demo_model("blend").save(directory / "town.kith")
    return directory


@pytest.fixture
def run_cli(capsys):
    """Return a function that runs the CLI in process, and returns (status, stdout, stderr)."""

    def run_command(*arguments):
        capsys.readouterr()
        status = run([str(argument) for argument in arguments])
        return status, *capsys.readouterr()

    return run_command


@pytest.fixture(scope="session")
def real_data_directory():
    if "KITHREC_DATA" not in os.environ:
        pytest.skip("Set KITHREC_DATA to a directory of the public data sets.")
    return Path(os.environ["KITHREC_DATA"])


@pytest.fixture
def postgres():
    with run_postgres() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgresql"])
def store(request, tmp_path):
    """The address of an empty store, of each kind in turn."""
    if request.param == "sqlite":
        return str(tmp_path / "events.db")
    return request.getfixturevalue("postgres").url
