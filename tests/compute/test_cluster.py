import importlib.util
import json
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.skipif(not importlib.util.find_spec("ray"), reason="Ray is not installed.")
@pytest.mark.parametrize(("cluster", "node_count"), [("two", 2), ("local", 1)])
def test_ray_results_equal_thread_results_after_a_worker_is_killed(tmp_path, cluster, node_count):
    command = [
        sys.executable,
        Path(__file__).with_name("two_nodes.py"),
        cluster,
        tmp_path / "killed",
    ]
    process = subprocess.run(command, capture_output=True, text=True, timeout=400, check=False)
    assert process.returncode == 0, process.stderr
    results = json.loads(next(line for line in process.stdout.splitlines() if line.startswith("{")))
    assert set(results.pop("listening")) in ({"127.0.0.1"}, {"127.0.0.1", "::1"})
    jobs = ["users", "groups", "picks", "people", "shaped", "neighbours", "evaluate", "tune"]
    assert results == dict.fromkeys([*jobs, "killed"], True) | {"nodes": node_count}
