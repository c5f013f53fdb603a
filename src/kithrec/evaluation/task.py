"""An evaluation task: the training tables and held-out answers of one split."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from kithrec.data.dataset import Dataset
from kithrec.data.ingest_config import IngestConfig
from kithrec.data.scale import Scale
from kithrec.data.tables import Tables
from kithrec.data.vocabulary import Vocabulary
from kithrec.errors import KithrecError
from kithrec.evaluation.metrics import GroundTruth
from kithrec.recommender.requests import ExcludeSeen

_ID_KINDS = {"user": "user", "friend": "user", "item": "item", "group": "group"}
#: The prefix of an id that is absent from the task, in a frame of shuffled ids.
UNKNOWN_ID_PREFIX = "?"


@dataclass(frozen=True)
class Task:
    tables: Tables
    scale: Scale
    reading: IngestConfig
    #: The columns are user, item and gain, and also group in a group task.
    answers: pl.DataFrame
    groups: pl.DataFrame | None = None
    #: Candidate items, optionally keyed by user or group. If a group task keys them by user, a
    #: group's candidates are the union of its members'.
    candidates: pl.DataFrame | None = None
    exclude_seen: ExcludeSeen = "all"
    #: After id shuffling: for users, items and groups, the original id at each shuffled id.
    original_ids: dict[str, pl.Series] | None = None

    @property
    def owner(self) -> str:
        return "user" if self.groups is None else "group"

    @property
    def pools_candidates(self) -> bool:
        is_keyed_by_user = self.candidates is not None and "user" in self.candidates.columns
        return is_keyed_by_user and self.groups is not None

    @cached_property
    def ground_truth(self) -> GroundTruth:
        return GroundTruth(self.answers)

    def replace_groups(self, groups: pl.DataFrame) -> Task:
        """Return this task with `groups` as its groups, sharing the same training data."""
        answers = self.answers.drop("group").unique(maintain_order=True)
        original_ids = self.original_ids and {
            id_kind: self.original_ids[id_kind] for id_kind in ("user", "item")
        }
        task = replace(
            self, groups=groups, answers=groups.join(answers, on="user"), original_ids=original_ids
        )
        vars(task)["train"] = self.train
        return task

    @cached_property
    def train(self) -> Dataset:
        data = Dataset.from_tables(self.tables, self.scale, self.reading)
        if data.row_count == 0:
            raise KithrecError("The split leaves no training rows.")
        return data

    def shuffle_ids(self, seed: int) -> Task:
        """Return this task with every id replaced by a random integer.

        Ties are broken by the lower id, and published datasets number ids in order of first use, so
        the original ids would leak information.
        """
        rng = np.random.default_rng([seed, 2])
        frames = [*self.tables.get_frames().values(), self.answers, self.groups, self.candidates]
        original_ids = {}
        for id_kind in ("user", "item", "group"):
            columns = [
                frame[column]
                for frame in frames
                if frame is not None
                for column in frame.columns
                if _ID_KINDS.get(column) == id_kind
            ]
            ids = Vocabulary.from_columns(columns).ids
            original_ids[id_kind] = ids.gather(rng.permutation(len(ids)))

        def encode_frame(frame: pl.DataFrame) -> pl.DataFrame:
            return frame.with_columns(
                pl.col(column).cast(pl.Enum(original_ids[id_kind])).to_physical().cast(pl.String)
                for column, id_kind in _ID_KINDS.items()
                if column in frame.columns
            )

        tables = {name: encode_frame(frame) for name, frame in self.tables.get_frames().items()}
        return replace(
            self,
            tables=Tables(**tables),
            answers=encode_frame(self.answers),
            groups=None if self.groups is None else encode_frame(self.groups),
            candidates=None if self.candidates is None else encode_frame(self.candidates),
            original_ids=original_ids,
        )

    def encode_ids(self, frame: pl.DataFrame) -> pl.DataFrame:
        """Return `frame` with its original ids replaced by this task's shuffled ids."""
        return frame.with_columns(
            pl.col(id_kind)
            .cast(pl.Enum(ids), strict=False)
            .to_physical()
            .cast(pl.String)
            .fill_null(UNKNOWN_ID_PREFIX + pl.col(id_kind))
            for id_kind, ids in (self.original_ids or {}).items()
            if id_kind in frame.columns
        )

    def decode_ids(self, frame: pl.DataFrame) -> pl.DataFrame:
        """Return `frame` with its shuffled ids replaced by the original ids."""
        original_ids = self.original_ids or {}
        return frame.with_columns(
            ids.gather(frame[id_kind].cast(pl.UInt32)).alias(id_kind)
            for id_kind, ids in original_ids.items()
            if id_kind in frame.columns
        )
