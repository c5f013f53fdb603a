"""Adapters that give the peer libraries the same data and thread count as kithrec."""

import numpy as np
import polars as pl
import scipy.sparse
from threadpoolctl import threadpool_limits

import kithrec
from benchmarks.common import measure_seconds, read_peak_megabytes


def fit_als(likes):
    from implicit.cpu.als import AlternatingLeastSquares

    with threadpool_limits(1, "blas"):  # As its authors advise.
        thread_count = kithrec.Workers().thread_count
        model = AlternatingLeastSquares(
            128, 100, 20, iterations=15, num_threads=thread_count, random_state=0
        )
        model.fit(likes, show_progress=False)
    return model


def measure_als_fit(path):
    """Return the fit's seconds and the peak memory in MB, reading `path` without kithrec.

    As in `ImplicitAls`, the lowest ratings are dropped.
    """
    rows = pl.scan_csv(path)
    if "rating" in rows.collect_schema():
        rows = rows.filter(pl.col("rating") > 0.37 * pl.col("rating").max())
    coordinates = rows.select(pl.col("user", "item").rank("dense") - 1).collect().to_numpy().T
    likes = scipy.sparse.csr_matrix((np.ones(coordinates.shape[1], np.float32), tuple(coordinates)))
    del coordinates
    return measure_seconds(lambda: fit_als(likes)), read_peak_megabytes()


class ImplicitAls:
    """`implicit`'s ALS with kithrec's `als` settings."""

    def __init__(self, data):
        likes = data.tastes.filter_entries(data.tastes.values > 0)
        csr_arrays = likes.values.copy(), likes.columns.copy(), likes.starts.astype(np.int32)
        self.data, self.likes = (
            data,
            scipy.sparse.csr_matrix(csr_arrays, shape=(data.user_count, len(data.items))),
        )
        self.seen = scipy.sparse.csr_matrix(
            data.tastes.replace_values(1 + data.tastes.values).to_scipy(len(data.items)), copy=True
        )
        self.seen.indices, self.seen.indptr = (
            self.seen.indices.astype(np.int32),
            self.seen.indptr.astype(np.int32),
        )

    def fit(self):
        self.model = fit_als(self.likes)
        return self

    def recommend(self, users, n=10):
        return self.model.recommend(users, self.seen[users], N=n)

    def recommend_users(self):
        users = np.arange(self.data.user_count)
        items = self.recommend(users)[0]
        return pl.DataFrame(
            {
                "user": self.data.users.ids.gather(users.repeat(10)),
                "item": self.data.items.ids.gather(items.ravel()),
                "rank": np.tile(np.arange(1, 11), len(users)),
            }
        )


class CornacSoRec:
    def __init__(self, data):
        import cornac

        tables = data.tables()
        self.train = cornac.data.Dataset.from_uir(
            tables.ratings.select("user", "item", "rating").rows(), seed=0
        )
        graph = cornac.data.GraphModality(data=tables.links.rows())
        self.train.add_modalities(user_graph=graph.build(id_map=self.train.uid_map))

    def fit(self):
        import cornac

        self.model = cornac.models.SoRec(k=10, max_iter=100, seed=0).fit(self.train)
        return self

    def rank_candidates(self, candidates):
        users, items = self.train.uid_map, self.train.iid_map
        scores = [
            self.model.U[users[user]] @ self.model.V[items[item]] if item in items else 0.0
            for user, item in candidates.rows()
        ]
        return candidates.with_columns(score=np.array(scores)).with_columns(
            rank=pl.col("score").rank("ordinal", descending=True).over("user")
        )


def create_aggregator(strategy_name):
    from grouprec import aggregators

    class_prefixes = {
        "gfar": "GFAR",
        "ep-fuzzda": "EPFuzzDA",
        "greedy-lm": "GreedyLM",
        "sp-greedy": "SPGreedy",
    }
    return getattr(aggregators, f"{class_prefixes[strategy_name]}Aggregator")()
