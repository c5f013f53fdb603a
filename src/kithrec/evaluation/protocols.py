"""Split protocols, which divide a Dataset into training data and held-out answers."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, get_args

import numpy as np
import polars as pl

from kithrec.compute.csr import Csr
from kithrec.compute.kernel import Array
from kithrec.data.dataset import Dataset
from kithrec.data.history import History
from kithrec.data.ingest_config import DataOptions
from kithrec.data.tables import Tables
from kithrec.data.vocabulary import Vocabulary
from kithrec.errors import KithrecError
from kithrec.evaluation.groups import Formation, build_groups
from kithrec.evaluation.task import Task
from kithrec.ingest.tabular.reader import read_table
from kithrec.ingest.update_request import read_more
from kithrec.io import schemas
from kithrec.io.table import ATTRIBUTE_PREFIX, ReadOptions, Table
from kithrec.models.known_group import mask_member_duplicates
from kithrec.recommender.results import log_notes

Protocol = Literal[
    "top-n",
    "newcomers",
    "rated",
    "friend-groups",
    "ego-groups",
    "real-groups",
    "time",
    "leave-last-out",
    "fixed",
]
NEGATIVE_COUNT = 100
#: A `test` table is a split by time if this share of its rows follow their user's training rows.
MIN_CHRONOLOGICAL_SHARE = 0.8
_DEFAULT_FORMATIONS: dict[str, Formation] = {"friend-groups": "friends", "ego-groups": "ego"}


@dataclass(frozen=True)
class Split:
    """A split protocol and its options."""

    protocol: Protocol = "top-n"
    #: A table of held-out rows to use instead of sampled ones, and a table of candidate items.
    test: Any = None
    candidates: Any = None
    #: How to form groups. It makes a group task of any protocol that ranks the catalogue.
    form_groups: Formation | None = None
    group_sizes: tuple[int, ...] = (3, 5, 8)
    #: The number of groups per size (default 300), or of ego groups in total (default 1,000).
    group_count: int | None = None
    #: The number of ratings held out per user under `rated`.
    held_out: int = 10
    #: Which held-out rows count as relevant. It does not affect the training data.
    answers: Literal["liked", "all"] = "liked"
    reading: ReadOptions = field(default_factory=ReadOptions)

    def __post_init__(self) -> None:
        if self.protocol not in get_args(Protocol):
            raise KithrecError(
                f"Unknown protocol {self.protocol!r}. The protocols are "
                f"{', '.join(get_args(Protocol))}."
            )
        if self.form_groups not in (None, *get_args(Formation)):
            raise KithrecError(
                f"Expected `form_groups` to be one of {', '.join(get_args(Formation))}, got "
                f"{self.form_groups!r}."
            )
        if self.answers not in ("liked", "all"):
            raise KithrecError(f"Expected `answers` to be 'liked' or 'all', got {self.answers!r}.")
        if self.protocol == "fixed" and self.test is None:
            raise KithrecError("`protocol='fixed'` requires the held-out rows in `test`.")
        if self.protocol == "rated" and self.form_groups:
            raise KithrecError(
                "`protocol='rated'` is for single users, and does not accept `form_groups`."
            )
        count = 1 if self.group_count is None else self.group_count
        if min(count, self.held_out, *self.group_sizes) < 1:
            raise KithrecError(
                "Expected `group_sizes`, `group_count` and `held_out` of 1 or more, got "
                f"{list(self.group_sizes)}, {self.group_count} and {self.held_out}."
            )

    @property
    def is_fixed(self) -> bool:
        """Whether the training rows, query users and candidates are the same for every seed."""
        has_groups = self.form_groups is not None or self.protocol.endswith("-groups")
        return not has_groups and (self.test is not None or self.protocol == "time")

    def create_task(self, data: Dataset, seed: int) -> Task:
        """Split `data` into training tables and answers, using the random `seed`."""
        rng = np.random.default_rng([seed, 1])
        if self.protocol == "real-groups":
            task = self._split_group_history(data, rng)
        else:
            task = self._split_user_rows(data, rng)
        if task.answers.is_empty():
            raise KithrecError(
                f"The data is too small for `protocol={self.protocol!r}`: no rows are held out."
            )
        if not self._is_chronological(data, task):
            task = replace(task, tables=_drop_times(task.tables))
        if self.candidates is not None:
            schema = schemas.build_item_list_schema("candidates", task.owner)
            candidate_rows = self._read_table(self.candidates, schema).rows
            task = replace(task, candidates=candidate_rows.drop("line"))
        return task

    def _is_chronological(self, data: Dataset, task: Task) -> bool:
        """Whether the held-out rows are later than the training rows. If they are not, a model
        that is given the times learns to predict the future and is then tested on the past."""
        if self.protocol in ("time", "leave-last-out"):
            return True
        if self.test is None:
            return False
        train = task.tables.ratings
        if self.protocol == "real-groups" or train is None or "time" not in train.columns:
            return True
        test = self._load_test(data).tables().ratings
        assert test is not None
        if "time" not in test.columns:
            events = data.events.to_frame("user", data.users, data.items, data.reading)
            test = events.join(test, on=["user", "item"], how="semi")
        last_times = train.group_by("user").agg(last_time=pl.col("time").max())
        is_later = pl.col("time") >= pl.col("last_time")
        later_share = test.join(last_times, on="user").select(is_later.mean()).item()
        return later_share is None or later_share >= MIN_CHRONOLOGICAL_SHARE

    def _read_table(self, source: Any, schema: schemas.Schema) -> Table:
        """Read `source` as `schema`, and cache it for all seeds."""
        if schema.table_name not in self._tables:
            self._tables[schema.table_name] = read_table(source, schema, self.reading)
            log_notes(self._tables[schema.table_name].notes)
        return self._tables[schema.table_name]

    @cached_property
    def _tables(self) -> dict[str, Table]:
        return {}

    def _split_user_rows(self, data: Dataset, rng: np.random.Generator) -> Task:
        if self.protocol == "rated" and data.scale.feedback != "ratings":
            raise KithrecError("`protocol='rated'` needs ratings. Use `protocol='top-n'`.")
        tables, test = self._split_train_test(data, rng)
        # Drop the group history, which could contain the members' held-out items.
        tables = replace(tables, groups=None, group_history=None)
        task = Task(tables, data.scale, data.reading, test)
        if self.protocol == "rated":
            return replace(
                task, answers=_compute_gains(test, data), candidates=test.select("user", "item")
            )
        is_answer = pl.col("liked") | (self.protocol == "ego-groups" or self.answers == "all")
        answers = test.filter(is_answer).select("user", "item", gain=1.0)
        default_formation = _DEFAULT_FORMATIONS.get(self.protocol)
        formation = self.form_groups or (
            "file" if default_formation and len(data.groups) else default_formation
        )
        task = replace(task, answers=answers)
        if formation is None or answers.is_empty():
            return task
        count = self.group_count or (1000 if formation == "ego" else 300)
        groups = build_groups(formation, data, task, self.group_sizes, count, rng)
        task = replace(task, groups=groups, answers=groups.join(answers, on="user"))
        if self.protocol == "ego-groups" and self.candidates is None:
            members = groups["user"].unique().sort()
            seen_items = data.history.rows.take(data.users.get_indices(members))
            sampled_items = _sample_negatives(data, seen_items, members.alias("user"), rng)
            pool = pl.concat([answers.select("user", "item"), sampled_items])
            task = replace(task, candidates=pool.join(groups, on="user", how="semi"))
        return task

    def _split_train_test(
        self, data: Dataset, rng: np.random.Generator
    ) -> tuple[Tables, pl.DataFrame]:
        """Return the training tables, and the held-out rows as (user, item, rating, liked)."""
        if self.test is not None:
            tables, test_data = data.tables(), self._load_test(data)
            test = _convert_history_to_frame(
                test_data.history, "user", test_data.users, test_data.items
            )
            assert tables.ratings is not None
            train = tables.ratings.join(
                test, on=["user", "item"], how="anti", maintain_order="left"
            )
            return replace(tables, ratings=train), test
        if self.protocol in ("time", "leave-last-out") and len(data.events.times) == 0:
            raise KithrecError(
                f"`protocol={self.protocol!r}` needs a time column in the ratings. For a column "
                f"that gives only the order, pass `columns={{'time': 'NAME'}}`."
            )
        if self.protocol == "time":
            timestamps = data.events.moments
            train_data = replace(
                data,
                events=data.events.filter_events(~(timestamps > np.nanquantile(timestamps, 0.8))),
            )
            is_held_out = ~np.isin(data.history.rows.entry_keys, train_data.history.rows.entry_keys)
        else:
            is_held_out = self._sample_held_out_mask(data, rng)
            train_data = data.filter_rows(~is_held_out)
        # An item whose rows are all held out remains known only if the items table lists it.
        tables = replace(train_data.tables(), items=data.tables().items)
        return tables, _convert_history_to_frame(
            data.history, "user", data.users, data.items
        ).filter(is_held_out)

    def _load_test(self, data: Dataset) -> Dataset:
        """Read `test` once for all seeds."""
        if "test" not in self._datasets:
            batch = read_more(data, {"ratings": self.test}, DataOptions(**vars(self.reading)))
            log_notes(batch.notes)
            test = Dataset.from_tables(batch.tables, batch.scale, batch.reading)
            if test.row_count and not (data.items.get_indices(test.items.ids) >= 0).any():
                raise KithrecError("The rows in `test` share no item id with the ratings.")
            self._datasets["test"] = test
        return self._datasets["test"]

    @cached_property
    def _datasets(self) -> dict[str, Dataset]:
        return {}

    def _sample_held_out_mask(self, data: Dataset, rng: np.random.Generator) -> Array:
        rows = data.history.rows
        if self.protocol == "newcomers":
            has_rows = rows.lengths > 0
            follows_active_user = data.links.sum_rows(has_rows[data.links.columns]) > 0
            linked = np.flatnonzero(has_rows & follows_active_user)
            if len(linked) == 0:
                raise KithrecError("`protocol='newcomers'` needs `links`.")
            return np.isin(rows.row_indices, rng.permutation(linked)[: len(linked) // 5])
        if self.protocol == "rated":
            is_rated = ~np.isnan(data.history.normalised)
            has_enough_ratings = (data.rated.lengths >= self.held_out + 10)[rows.row_indices]
            ranks = _rank_randomly(rows, rng, sort_key=~is_rated)
            return np.asarray(has_enough_ratings & (ranks < self.held_out))
        if self.protocol == "leave-last-out":
            # Ties in time are broken at random. A row without a time is never the last.
            times = np.nan_to_num(data.history.times, nan=-np.inf)
            is_last = _rank_randomly(rows, rng, sort_key=-times) == 0
            return np.asarray(is_last & np.isfinite(times) & (rows.lengths[rows.row_indices] >= 2))
        ranks, counts = _rank_randomly(rows, rng), rows.lengths[rows.row_indices]
        if self.protocol == "ego-groups":
            return np.asarray((ranks == 0) & (counts >= 2))
        return np.asarray(ranks < counts // 5)

    def _split_group_history(self, data: Dataset, rng: np.random.Generator) -> Task:
        """Hold out one choice per group, to be ranked among items that the group never chose."""
        tables, rows = data.tables(), data.group_history.rows
        history, groups = tables.group_history, tables.groups
        assert history is not None
        assert groups is not None
        if history.is_empty():
            raise KithrecError("`protocol='real-groups'` needs `groups` and `group_history`.")
        if self.test is None:
            is_not_liked = ~data.group_history.liked & (self.answers == "liked")
            is_held_out = (_rank_randomly(rows, rng, sort_key=is_not_liked) == 0) & ~is_not_liked
            is_held_out &= rows.lengths[rows.row_indices] >= 2
            test = _convert_history_to_frame(
                data.group_history, "group", data.groups, data.items
            ).filter(is_held_out)
            history = history.join(test, on=["group", "item"], how="anti", maintain_order="left")
            tables = data.filter_rows(~mask_member_duplicates(data, is_held_out, rng)).tables()
        else:
            schema = replace(schemas.GROUP_HISTORY, keeps_other_columns=True)
            test = self._read_table(self.test, schema).rows
            test = test.unique("group", keep="first", maintain_order=True)
        if f"{ATTRIBUTE_PREFIX}negatives" in test.columns:
            negative_items = (
                pl.col(f"{ATTRIBUTE_PREFIX}negatives").str.extract_all(r"\S+").alias("item")
            )
            negatives = test.select("group", negative_items).explode("item").drop_nulls()
        else:
            seen_items = rows.take(data.groups.get_indices(test["group"]))
            negatives = _sample_negatives(data, seen_items, test["group"], rng)
        held_out_choices = test.select("group", "item")
        answers = groups.join(held_out_choices, on="group").with_columns(gain=1.0)
        task = Task(replace(tables, group_history=history), data.scale, data.reading, answers)
        return replace(
            task,
            groups=groups.join(held_out_choices, on="group", how="semi"),
            candidates=pl.concat([held_out_choices, negatives]).unique(),
            exclude_seen="none",
        )


def _drop_times(tables: Tables) -> Tables:
    frames = tables.get_frames()
    return replace(
        tables,
        **{
            name: frames[name].drop("time", "after", strict=False)
            for name in frames.keys() & {"ratings", "group_history"}
        },
    )


def _rank_randomly(rows: Csr, rng: np.random.Generator, sort_key: Array | None = None) -> Array:
    """Return each entry's rank within its row, by ascending `sort_key` with random ties."""
    random_keys = rng.random(len(rows.columns))
    order = np.lexsort((random_keys, *([] if sort_key is None else [sort_key]), rows.row_indices))
    ranks = np.empty(len(random_keys), np.int64)
    ranks[order] = np.arange(len(random_keys)) - rows.starts[rows.row_indices]
    return ranks


def _convert_history_to_frame(
    history: History, owner: str, owners: Vocabulary, items: Vocabulary
) -> pl.DataFrame:
    return pl.DataFrame(
        {
            owner: owners.ids.gather(history.rows.row_indices),
            "item": items.ids.gather(history.rows.columns),
            "rating": pl.Series(history.rows.values, dtype=pl.Float64).fill_nan(None),
            "liked": history.liked,
        }
    )


def _compute_gains(test: pl.DataFrame, data: Dataset) -> pl.DataFrame:
    """Return (user, item, gain) with gain 2^r - 1 for a rating r.

    If the scale extends below 0 or above 10, r is first rescaled to [0, 5] to bound the gain.
    """
    scale, rated = data.scale, test.drop_nulls("rating")
    ratings = rated["rating"].to_numpy().clip(scale.low, scale.high)
    if scale.low < 0 or scale.high > 10:
        ratings = 5 * scale.normalise_ratings(ratings).astype(np.float64)
    return rated.select("user", "item", gain=pl.Series(2**ratings - 1))


def _sample_negatives(
    data: Dataset, seen_items: Csr, owners: pl.Series, rng: np.random.Generator
) -> pl.DataFrame:
    """Sample up to `NEGATIVE_COUNT` items per owner that are not in its row of `seen_items`."""
    catalogue = np.flatnonzero(data.item_counts)
    sampled_items = []
    for row in range(seen_items.height):
        items = rng.choice(
            catalogue,
            min(len(catalogue), NEGATIVE_COUNT + len(seen_items.get_row_columns(row))),
            replace=False,
        )
        sampled_items.append(
            items[~np.isin(items, seen_items.get_row_columns(row))][:NEGATIVE_COUNT]
        )
    owner_indices = np.repeat(np.arange(seen_items.height), [len(items) for items in sampled_items])
    items = np.concatenate([np.empty(0, np.int64), *sampled_items])
    return pl.DataFrame([owners.gather(owner_indices), data.items.ids.gather(items).alias("item")])
