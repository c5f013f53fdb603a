"""The metric values published in the two papers, loaded from `published.csv`."""

from functools import cache
from importlib.resources import files

import polars as pl


@cache
def _load_published_values() -> dict[tuple[str, str, str, str, int], float]:
    table = pl.read_csv(files(__package__).joinpath("published.csv").read_bytes())
    return {
        (paper, dataset_name, system, metric, int(setting)): float(value)
        for paper, dataset_name, system, metric, settings, values in table.rows()
        for setting, value in zip(settings.split(), values.split(), strict=True)
        if value != "?"  # The value is illegible in the source.
    }


def get_published_value(
    paper: str, dataset_name: str, system: str, metric: str, setting: int
) -> float | None:
    """Return a published value, or None if the paper has none.

    `setting` is the number of held-out items, the depth k, or the list length.
    """
    return _load_published_values().get((paper, dataset_name, system, metric, setting))
