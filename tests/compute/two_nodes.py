"""A subprocess of test_cluster. It compares a real Ray cluster with threads, and prints JSON."""

import json
import os
import signal
import sys
from pathlib import Path

import polars as pl
import psutil

import kithrec
from kithrec import Workers
from kithrec.compute.cluster import use_loopback_environment
from kithrec.data.demo import demo_tables
from kithrec.recommender.lists import batches


class CrashOnceStrategy(kithrec.Strategy[kithrec.Options]):
    """Averages scores, but kills the first worker that receives a group of seven members."""

    def __init__(self, marker_path):
        super().__init__()
        self.marker_path = marker_path

    def select(self, scores, seen, request, n):
        if self.marker_path and len(scores) == 7 and not self.marker_path.exists():
            self.marker_path.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        columns = scores.mean(axis=0).argsort()[::-1][:n]
        return kithrec.Selection(columns, scores.mean(axis=0)[columns])


def get_node_id(shared, block):
    import ray

    return ray.get_runtime_context().get_node_id()


def compare_with_threads(address, marker_path):
    data, ray_workers = kithrec.Dataset.load(**demo_tables()), Workers(ray=address)
    model, users = kithrec.fit(data), list(data.users)
    groups = {
        f"g{index}": users[index : index + (7 if index == 150 else 4)] for index in range(200)
    }
    batches.MAX_BLOCK_USERS = 32
    recent = pl.DataFrame({"user": [users[0], "new"], "item": "f165", "rating": 5})
    list_options = {
        "recent": recent,
        "rank_by": "enjoyment",
        "variety": 0.5,
        "where": {"category": "Horror"},
    }
    jobs = {
        "users": lambda workers: model.recommend_users(workers=workers),
        "groups": lambda workers: model.recommend_groups(
            groups, workers=workers, strategy=CrashOnceStrategy(workers and marker_path)
        ),
        "picks": lambda workers: model.pick_groups(dict([*groups.items()][:60]), workers=workers),
        "people": lambda workers: model.people_for(workers=workers),
        "shaped": lambda workers: model.recommend_users(workers=workers, **list_options),
        "neighbours": lambda workers: kithrec.fit(
            data, "listso", workers=workers
        ).recommend_users(),
        "evaluate": lambda workers: (
            kithrec.evaluate(data, models="als", seeds=[0, 1], workers=workers).members
        ),
    }
    results = {name: run(ray_workers).equals(run(None)) for name, run in jobs.items()}
    results["tune"] = kithrec.tune(data, "als", trials=3, workers=ray_workers) == kithrec.tune(
        data, "als", trials=3
    )
    results["nodes"] = len(set(ray_workers.stream_blocks(get_node_id, None, range(20), "")))
    connections = [
        connection
        for process in [psutil.Process(), *psutil.Process().children(True)]
        if process.status() != "zombie"
        for connection in process.net_connections()
    ]
    results["listening"] = sorted(
        {
            connection.laddr.ip.removeprefix("::ffff:")
            for connection in connections
            if connection.status == "LISTEN"
        }
    )
    return results | {"killed": marker_path.exists()}


if __name__ == "__main__":
    if sys.argv[1] == "local":
        print(json.dumps(compare_with_threads("local", Path(sys.argv[2]))))
        sys.exit()
    with use_loopback_environment():
        from ray.cluster_utils import Cluster

        cluster = Cluster(
            initialize_head=True, head_node_args={"num_cpus": 1, "include_dashboard": False}
        )
        cluster.add_node(num_cpus=1)
    try:
        print(json.dumps(compare_with_threads(cluster.address, Path(sys.argv[2]))))
    finally:
        sys.modules["ray"].shutdown()
        cluster.shutdown()
