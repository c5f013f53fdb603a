"""Map a function over blocks of work on a Ray cluster."""

import atexit
import logging
import os
import shutil
import site
import sys
import tempfile
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

from kithrec.compute.blas import limit_blas_threads
from kithrec.errors import KithrecError, require_extra

#: Caches this worker process's latest shared object by reference, to deserialise it only once.
_shared_object_cache: dict[str, Any] = {}


def map_on_cluster(
    address: str, function: Callable[[Any, Any], Any], shared: Any, blocks: Sequence[Any]
) -> Iterator[Any]:
    """Yield `function(shared, block)` in order. Ray retries the blocks of a worker that dies."""
    ray = _connect_to_ray(address)
    task = ray.remote(num_cpus=1, max_retries=5, scheduling_strategy="SPREAD")(_run_block)
    # Ray copies a stored object to each node once. In a list, it is passed by reference.
    references = [ray.put(shared)]
    max_pending_count = 4 * max(1, int(ray.cluster_resources().get("CPU", 1)))
    pending: deque[Any] = deque()
    try:
        for block in blocks:
            pending.append(task.remote(function, references, block))
            if len(pending) > max_pending_count:
                yield ray.get(pending.popleft())
        while pending:
            yield ray.get(pending.popleft())
    except ray.exceptions.RayTaskError as error:
        raise error.cause from None
    except ray.exceptions.RayError as error:
        raise KithrecError(f"The Ray cluster failed: {str(error).splitlines()[0]}") from error
    finally:
        for reference in pending:
            ray.cancel(reference)


@contextmanager
def use_loopback_environment() -> Iterator[None]:
    """Set the environment in which to import Ray and start a cluster that uses only loopback."""
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    # Read on import. Without it, Ray replaces loopback with the machine's routable address.
    os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
    from ray._private import ray_constants

    if ray_constants.ENABLE_RAY_CLUSTER:
        raise KithrecError(
            "Ray was imported earlier, so a local cluster would listen beyond loopback. "
            "Set RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0 before importing ray."
        )
    # Even with statistics off, a head node queries cloud metadata services unless its home
    # directory has a cluster file. A temporary one also keeps Ray's token out of the user's.
    temporary_home = tempfile.mkdtemp(prefix="kithrec-ray-")
    atexit.register(shutil.rmtree, temporary_home, ignore_errors=True)
    Path(temporary_home, "ray_bootstrap_config.yaml").write_text("{}")
    os.environ.setdefault("RAY_BACKEND_LOG_LEVEL", "error")
    os.environ.setdefault("PYTHONUSERBASE", site.getuserbase())
    original_home = str(Path.home())
    home_variable = "USERPROFILE" if os.name == "nt" else "HOME"
    os.environ[home_variable] = temporary_home
    try:
        yield
    finally:
        os.environ[home_variable] = original_home


def _connect_to_ray(address: str) -> Any:
    require_extra("ray", "ray")
    if "ray" in sys.modules and sys.modules["ray"].is_initialized():
        return sys.modules["ray"]
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    with use_loopback_environment() if address == "local" else nullcontext():
        import ray

        options: dict[str, Any] = {"include_dashboard": False} if address == "local" else {}
        try:
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False, **options)
        except (ConnectionError, ValueError) as error:
            raise KithrecError(f"Cannot reach Ray at {address!r}: {error}") from None
    return ray


def _run_block(function: Callable[[Any, Any], Any], references: list[Any], block: Any) -> Any:
    import ray

    key = references[0].hex()
    if key not in _shared_object_cache:
        _shared_object_cache.clear()
        _shared_object_cache[key] = ray.get(references[0])
    with limit_blas_threads():
        return function(_shared_object_cache[key], block)
