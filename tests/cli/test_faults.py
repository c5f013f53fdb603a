"""Kills, a full disk and concurrent updates, against real processes."""

import resource
import signal
import subprocess
import sys

import numpy as np
import polars as pl
import pytest

import kithrec
from tests.helpers import KITHREC
from tests.waiting import wait_until

#: Each command, and the file that it replaces.
COMMANDS = {
    "fit": ("fit ratings.csv --model als --set sweeps=1 --seed 1 -o m.kith", "m.kith"),
    "update": ("update m.kith new.csv", "m.kith"),
    "recommend": ("recommend m.kith --all -n 20 -o out.csv", "out.csv"),
    "parquet": ("recommend m.kith --all -n 20 -o out.parquet", "out.parquet"),
}
#: Smaller than every output of `COMMANDS`.
MAX_FILE_BYTES = 400_000
#: Runs a command that dies without cleanup at the stage `sys.argv[1]` of replacing `sys.argv[2]`.
CRASH_SCRIPT = f"""
import os, resource, signal, sys
from kithrec.cli.main import run

stage, output_name, *arguments = sys.argv[1:]
is_renamed = False

def kill_at_stage(event, details):
    global is_renamed
    is_rename = event == "os.rename" and os.path.basename(details[1]) == output_name
    if (is_rename and stage == "before rename") or (is_renamed and event == "open"):
        os.kill(os.getpid(), signal.SIGKILL)
    is_renamed |= is_rename

if stage == "during write":
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_FSIZE, ({MAX_FILE_BYTES}, {MAX_FILE_BYTES}))
sys.addaudithook(kill_at_stage)
sys.exit(run(arguments))
"""


@pytest.fixture
def directory(tmp_path):
    rows = pl.DataFrame(
        {"user": np.arange(60_000) // 3, "item": np.random.default_rng(0).zipf(1.2, 60_000) % 5000}
    )
    rows.write_csv(tmp_path / "ratings.csv")
    (tmp_path / "new.csv").write_text("user,item\nnew,1\n")
    kithrec.fit(kithrec.Dataset.load(rows), "als", sweeps=1).save(tmp_path / "m.kith")
    for file_name in ("out.csv", "out.parquet"):
        (tmp_path / file_name).write_text("previous output")
    return tmp_path


def start_command(directory, command, program=KITHREC, **options):
    return subprocess.Popen(
        [*program, *command.split()], cwd=directory, stderr=subprocess.PIPE, text=True, **options
    )


def list_temporary_paths(directory):
    return [path for path in directory.glob(".*") if path.suffix != ".lock"]


@pytest.mark.parametrize("name", COMMANDS)
def test_kill_leaves_the_old_file_until_the_rename(directory, name):
    command, output_path = COMMANDS[name][0], directory / COMMANDS[name][1]
    old_content = output_path.read_bytes()
    assert start_command(directory, command).wait() == 0
    new_content = output_path.read_bytes()
    assert new_content != old_content
    for stage, expected_signal, expected_content in (
        ("during write", signal.SIGXFSZ, old_content),
        ("before rename", signal.SIGKILL, old_content),
        ("after rename", signal.SIGKILL, new_content),
    ):
        output_path.write_bytes(old_content)
        earlier_paths = set(list_temporary_paths(directory))
        program = [sys.executable, "-c", CRASH_SCRIPT, stage, output_path.name]
        assert start_command(directory, command, program).wait() == -expected_signal, stage
        assert set(list_temporary_paths(directory)) - earlier_paths, stage
        assert output_path.read_bytes() == expected_content, stage
    assert start_command(directory, command).wait() == 0
    assert list_temporary_paths(directory) == []


@pytest.mark.parametrize("name", COMMANDS)
def test_full_disk_leaves_the_old_file(directory, name):
    command, output_path = COMMANDS[name][0], directory / COMMANDS[name][1]
    old_content = output_path.read_bytes()
    process = start_command(
        directory,
        command,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (MAX_FILE_BYTES,) * 2),
    )
    messages = process.communicate()[1]
    assert process.returncode == 2
    assert messages.splitlines()[-1].startswith("error: Cannot write")
    assert (output_path.read_bytes(), list_temporary_paths(directory)) == (old_content, [])


def test_sigint_exits_and_removes_temporary_files(directory):
    process = start_command(directory, "recommend m.kith --all -n 3000 -o out.csv")
    wait_until(lambda: list(directory.glob(".*.part/draft")) or process.poll() is not None)
    process.send_signal(signal.SIGINT)
    assert "Traceback" not in process.communicate(timeout=30)[1]
    assert process.returncode == 130
    assert (directory / "out.csv").read_text() == "previous output"
    assert list_temporary_paths(directory) == []


def test_concurrent_updates_lose_no_rows(directory):
    for user in "abc":
        (directory / f"{user}.csv").write_text(f"user,item\n{user},1\n")
    processes = [start_command(directory, f"update m.kith {user}.csv") for user in "abc"]
    assert [process.wait() for process in processes] == [0] * 3
    assert {"a", "b", "c"} <= set(kithrec.load(directory / "m.kith").data.users)
