"""Invalidation of the kernel cache, and cgroup limits."""

import math
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import kithrec
from kithrec.compute import cgroups

PROBE_SCRIPT = """
import numpy as np
from kithrec.compute.kernel import dot, kernel

@kernel
def square(values):
    return dot(values, values)

print(square(np.ones(3, np.float32)), sum(square.stats.cache_hits.values()))
"""


def test_kernel_cache_is_invalidated_by_source_change_or_corruption(tmp_path, monkeypatch):
    monkeypatch.delenv("NUMBA_CACHE_DIR", raising=False)
    ignore_caches = shutil.ignore_patterns("__pycache__")
    package = shutil.copytree(
        Path(kithrec.__file__).parent, tmp_path / "kithrec", ignore=ignore_caches
    )
    (tmp_path / "probe.py").write_text(PROBE_SCRIPT)

    def run_probe():
        return subprocess.check_output([sys.executable, tmp_path / "probe.py"], text=True).split()

    assert [run_probe(), run_probe()] == [["3.0", "0"], ["3.0", "1"]]
    kernel_module = package / "compute" / "kernel.py"
    kernel_module.write_text(
        kernel_module.read_text().replace("total += left", "total += 2 * left")
    )
    assert run_probe() == ["6.0", "0"]
    [cache_file] = tmp_path.glob("__pycache__/*.nbc")
    cache_file.write_bytes(cache_file.read_bytes()[:500])
    assert [run_probe(), run_probe()] == [["6.0", "0"], ["6.0", "1"]]


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/", {"memory.max": "max", "cpu.max": "max 100000"}, (math.inf, math.inf)),
        (
            "0::/pod/app",
            {"pod/memory.max": "900", "pod/app/memory.max": "max", "pod/cpu.max": "150 100"},
            (900, 1.5),
        ),
        (
            "4:memory:/docker/a\n2:cpu,cpuacct:/docker/a",
            {
                "memory/memory.limit_in_bytes": "700",
                "cpu,cpuacct/docker/a/cpu.cfs_quota_us": "200",
                "cpu,cpuacct/docker/a/cpu.cfs_period_us": "100",
                "cpu,cpuacct/cpu.cfs_quota_us": "-1",
                "cpu,cpuacct/cpu.cfs_period_us": "100",
            },
            (700, 2),
        ),
    ],
)
def test_limits_are_read_from_cgroup_v1_v2_and_ancestors(
    tmp_path, monkeypatch, membership, files, expected
):
    for name, content in (files | {"membership": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content)
    monkeypatch.setattr(cgroups, "MOUNT_POINT", tmp_path)
    monkeypatch.setattr(cgroups, "MEMBERSHIP_FILE", tmp_path / "membership")
    assert (cgroups.read_memory_limit(), cgroups.read_cpu_limit()) == expected
