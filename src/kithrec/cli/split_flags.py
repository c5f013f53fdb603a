"""Flags for the train/test split, which `evaluate` and `tune` share."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from kithrec.cli.data_flags import DataFlags, print_dataset_summary
from kithrec.cli.flags import declare_flag
from kithrec.errors import KithrecError

if TYPE_CHECKING:
    from kithrec.data.dataset import Dataset

_SPLIT_PANEL = "Split"
PROTOCOLS = (
    "top-n, newcomers, rated, friend-groups, ego-groups, real-groups, time, leave-last-out "
    "or fixed."
)


@dataclass(frozen=True)
class SplitFlags:
    test: Annotated[Path | None, declare_flag(_SPLIT_PANEL, "A table of held-out rows.")] = None
    candidates: Annotated[
        Path | None, declare_flag(_SPLIT_PANEL, "A table of candidate items.")
    ] = None
    form_groups: Annotated[
        str | None,
        declare_flag(
            _SPLIT_PANEL, "friends, ego, file, random, similar or clashing.", metavar="METHOD"
        ),
    ] = None
    group_size: Annotated[
        list[int] | None,
        declare_flag(_SPLIT_PANEL, "A group size; repeatable. Default: 3, 5 and 8."),
    ] = None
    group_count: Annotated[
        int | None, declare_flag(_SPLIT_PANEL, "The number of groups of each size.")
    ] = None
    held_out: Annotated[
        int, declare_flag(_SPLIT_PANEL, "Ratings held out per user, under 'rated'.")
    ] = 10
    answers: Annotated[
        Literal["liked", "all"],
        declare_flag(_SPLIT_PANEL, "The held-out rows that count as relevant."),
    ] = "liked"
    split_format: Annotated[
        Literal["lightgcn", "ncf"] | None,
        declare_flag(_SPLIT_PANEL, "The paper whose format RATINGS and --test have."),
    ] = None

    def load_dataset(
        self, ratings: list[Path] | None, data: DataFlags
    ) -> tuple[Dataset, dict[str, Any]]:
        """Return the data set, and the split keywords of `evaluate` and `tune`."""
        from kithrec.data.dataset import Dataset
        from kithrec.io.split_files import read_split

        split_options: dict[str, Any] = vars(self) | {"reading": data.to_read_options()}
        if sizes := split_options.pop("group_size"):
            split_options["group_sizes"] = tuple(sizes)
        source: Any = data.collect_ratings(ratings)
        if split_format := split_options.pop("split_format"):
            if not ratings or len(source) != 1 or self.test is None:
                raise KithrecError("--split-format needs one training file, and --test FILE.")
            source, split_options["test"], negatives = read_split(
                ratings[0], self.test, split_format
            )
            split_options["candidates"] = self.candidates or negatives
        dataset = Dataset.load(source, **data.to_keyword_arguments())
        print_dataset_summary(dataset)
        return dataset, split_options
