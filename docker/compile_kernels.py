"""Fill the kernel cache, by doing on synthetic data what a trainer and a server do."""

import logging
import tempfile
from pathlib import Path

import polars as pl

import kithrec
from kithrec.data.demo import DEMO_GROUP, demo_tables
from kithrec.training.jobs import open_model_store, train_model_file


def request_lists(model: kithrec.Recommender, item: str, has_ratings: bool) -> None:
    """Request each list type, with the options that have kernels of their own."""
    orders = ["interest", "enjoyment"] if has_ratings else ["interest"]
    for options in ({}, {"variety": 0.5, "max_per": {"category": 2}, "new_slots": 1}):
        for rank_by in orders:
            model.recommend(DEMO_GROUP[0], explain=True, rank_by=rank_by, **options)
        model.group_list(DEMO_GROUP, explain=True, **options)
        model.pick_list(DEMO_GROUP, explain=True, **options)
        model.similar_list(item, user=DEMO_GROUP[0], **options)
        model.trending_list(**options)
    model.recommend(DEMO_GROUP[0], from_friends=True)
    model.people_list(DEMO_GROUP[0])
    model.audience_list(item)


def run_life_cycle(directory: Path, events: pl.DataFrame, tables: dict[str, pl.DataFrame]) -> None:
    """Take an empty store through a full fit, an incremental update and an erasure."""
    path, address = directory / "model.kith", directory / "store.db"
    item, has_ratings = tables["items"]["item"][0], "rating" in events.columns
    with open_model_store(address, path, create=True) as store:
        train_model_file(path, store, None)
        for batch in (events[:-20], events[-20:]):
            with kithrec.Live(path, address, train=False) as live:
                live.add_items(tables["items"])
                live.add_links(tables["links"])
                for rows in batch.iter_slices(10_000):
                    live.add_events(rows)
                live.current.recommend(batch["user"][0], explain=True, strict=False)
            train_model_file(path, store, None)
        with kithrec.Live(path, address, train=False) as live:
            request_lists(live.current, item, has_ratings)
            live.add_events(events.tail(5).with_columns(user=pl.lit(DEMO_GROUP[0])))
            live.erase(next(user for user in events["user"] if user not in DEMO_GROUP))
            request_lists(live.current, item, has_ratings)
        train_model_file(path, store, None)


if __name__ == "__main__":
    logging.disable(logging.WARNING)  # Some of the lists are empty, which is logged.
    demo = demo_tables()
    views = demo["ratings"].select("user", "item", kind=pl.lit("view"))
    for demo_events in (demo["ratings"], views):
        with tempfile.TemporaryDirectory() as temporary_directory:
            run_life_cycle(Path(temporary_directory), demo_events, demo)
