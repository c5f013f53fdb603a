"""Data loading, timing and table output for the benchmarks."""

import logging
import multiprocessing
import os
import re
import statistics
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from pathlib import Path

import kithrec
from kithrec.evaluation.protocols import Split

KITHREC = [str(Path(sys.executable).with_name("kithrec"))]


def get_dataset_directory(dataset_name):
    if "KITHREC_DATA" not in os.environ:
        sys.exit("Set KITHREC_DATA to a directory of public data sets from `kithrec fetch`.")
    return Path(os.environ["KITHREC_DATA"], dataset_name)


def find_table_paths(dataset_name):
    """Return the data set's files as keyword arguments for `Dataset.load`."""
    directory = get_dataset_directory(dataset_name)
    paths_by_stem = {path.name.partition(".")[0]: path for path in directory.iterdir()}
    return {
        stem.replace("-", "_"): paths_by_stem[stem]
        for stem in ("ratings", "links", "items", "groups", "group-history")
        if stem in paths_by_stem
    }


@cache
def load_dataset(dataset_name):
    return kithrec.Dataset.load(**find_table_paths(dataset_name))


def split_dataset(dataset_name, protocol, seed):
    """Return the evaluation task for `protocol` and `seed`, with permuted ids."""
    return Split(protocol).create_task(load_dataset(dataset_name), seed).shuffle_ids(seed)


@cache
def load_task(dataset_name, protocol="top-n"):
    return split_dataset(dataset_name, protocol, seed=0)


def measure_seconds(function):
    start_time = time.perf_counter()
    function()
    return time.perf_counter() - start_time


def measure_median_seconds(function, round_count=3):
    return statistics.median(measure_seconds(function) for _ in range(round_count))


def measure_process(*command):
    """Run `command`, and return its duration in seconds and its peak memory in MB."""
    # A child inherits its parent's peak RSS, so `command` is started by a minimal process.
    launcher_code = (
        "import resource, subprocess, sys, time; start_time = time.perf_counter();"
        "subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL);"
        "print(time.perf_counter() - start_time);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1e3)"
    )
    process = subprocess.run(
        [sys.executable, "-S", "-c", launcher_code, *map(str, command)],
        capture_output=True,
        text=True,
        check=False,
    )
    if process.returncode:
        sys.exit(process.stderr)
    return tuple(map(float, process.stdout.split()))


def disable_notes():
    logging.getLogger("kithrec").setLevel(logging.ERROR)


def call_in_subprocess(function, *arguments):
    """Return `function(*arguments)` from a new process, so that its peak memory is isolated."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), disable_notes) as pool:
        return pool.submit(function, *arguments).result()


def read_peak_megabytes():
    """Return this process's peak RSS in MB, on Linux."""
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024 / 1e6


def format_duration(seconds):
    return f"{seconds:.3g} s" if seconds >= 1 else f"{1000 * seconds:.3g} ms"


def print_header(*column_names):
    print()
    print_row(*column_names)
    print_row(*["---"] * len(column_names))


def print_row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)
