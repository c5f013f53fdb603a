"""Members' exports with a background: title matching accuracy, list accuracy and start-up time.

python -m benchmarks.club [CLUBS]
"""

import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import httpx2
import numpy as np
import polars as pl

import kithrec
from benchmarks.common import KITHREC, find_table_paths, print_header, print_row
from kithrec.data.items.titles import to_display_title
from kithrec.ingest.matching.item_table import ItemTable
from kithrec.ingest.matching.matcher import match_items

MEMBER_COUNT = 6


def read_table(dataset_name, table_name):
    return pl.read_csv(find_table_paths(dataset_name)[table_name], infer_schema=False)


def measure_matching():
    """Print the recall and precision of matching MovieTweetings to MovieLens by title alone.

    The IMDb ids are the ground truth.
    """
    tweetings, movielens = read_table("tweetings", "items"), read_table("movielens", "items")
    titles = ItemTable(tweetings.select(item="title").unique().sort("item"))
    matches = match_items(titles, ItemTable(movielens.select("item", "title")))
    ids_by_title = dict(zip(titles.ids, (match.item for match in matches), strict=True))
    ids_by_imdb_id = dict(movielens.select("imdb", "item").rows())
    pairs = [
        (ids_by_title[title], ids_by_imdb_id.get(item))
        for item, title in tweetings[["item", "title"]].rows()
    ]
    correct_count = sum(actual is not None and actual == expected for actual, expected in pairs)
    print_header("Titles", "In the background", "Of those, found", "Of the matches, right")
    match_count = sum(actual is not None for actual, _ in pairs)
    shared_count = sum(expected is not None for _, expected in pairs)
    recall, precision = correct_count / shared_count, correct_count / match_count
    print_row(f"{len(pairs):,}", f"{shared_count:,}", f"{recall:.1%}", f"{precision:.1%}")


def write_club(directory, rows, items, members):
    """Write `members` as Letterboxd exports, which have no ids, and the rest as a background."""
    (directory / "exports").mkdir(), (directory / "background").mkdir()
    rows.filter(~pl.col("user").is_in(members)).write_csv(directory / "background/ratings.csv")
    items.write_csv(directory / "background/items.csv")
    member_rows = rows.filter(pl.col("user").is_in(members)).join(items, on="item")
    names = [re.sub(r" \(.*", "", to_display_title(title)) for title in member_rows["title"]]
    member_rows = member_rows.select(
        "user",
        pl.from_epoch(pl.col("time").cast(int)).dt.date().alias("Date"),
        pl.Series("Name", names),
        pl.col("year").alias("Year"),
        ("https://boxd.it/" + pl.col("item").hash().cast(pl.String)).alias("Letterboxd URI"),
        pl.col("rating").alias("Rating"),
    )
    for (user,), part in member_rows.group_by("user"):
        part.drop("user").write_csv(directory / f"exports/{user}.csv")


def measure_start_seconds(directory):
    """Return the time from starting `kithrec club` until it serves the host's view."""
    start_time = time.perf_counter()
    arguments = [
        "club",
        directory / "exports",
        "--background",
        directory / "background",
        "--port",
        "0",
    ]
    with subprocess.Popen([*KITHREC, *arguments], stderr=subprocess.PIPE, text=True) as process:
        links = (re.search(r"(http://\S+)/host#(\S+)", line) for line in process.stderr)
        address, key = next(filter(None, links)).groups()
        headers = {"authorization": f"Bearer {key}"}
        httpx2.get(f"{address}/v1/room/view", headers=headers).raise_for_status()
        seconds = time.perf_counter() - start_time
        process.terminate()
    return seconds


def measure_clubs(club_count):
    """Print NDCG@10 with a fifth of the ratings held out. Those of 4 or more are relevant."""
    ratings, items = read_table("movielens", "ratings"), read_table("movielens", "items")
    rng = np.random.default_rng(0)
    is_held_out = rng.random(ratings.height) < 0.2
    rows = ratings.filter(~is_held_out)
    relevant_pairs = ratings.filter(is_held_out, pl.col("rating").cast(float) >= 4).select(
        "user", "item"
    )
    users = rng.permutation(relevant_pairs["user"].unique().sort())[
        : club_count * MEMBER_COUNT
    ].tolist()
    relevant_pairs = relevant_pairs.filter(pl.col("user").is_in(users))
    lists = {
        name: [kithrec.fit(kithrec.Dataset.load(training_rows, items=items)).recommend_users(users)]
        for name, training_rows in (
            ("Plain fit", rows),
            ("Plain fit without times", rows.drop("time")),
        )
    }
    for offset in range(0, len(users), MEMBER_COUNT):
        with tempfile.TemporaryDirectory() as name:
            write_club(directory := Path(name), rows, items, users[offset : offset + MEMBER_COUNT])
            data = kithrec.Dataset.load(directory / "exports", background=directory / "background")
            lists.setdefault("Exports", []).append(kithrec.fit(data).recommend_users())
            if offset == 0:
                start_durations = [measure_start_seconds(directory) for _ in range(2)]
    print_header(f"{club_count} clubs of {MEMBER_COUNT}", "NDCG@10")
    for name, parts in lists.items():
        print_row(name, f"{kithrec.score_lists(pl.concat(parts), relevant_pairs)['ndcg@10']:.4f}")
    print_header("First start", "Second start")
    print_row(*(f"{seconds:.1f} s" for seconds in start_durations))


if __name__ == "__main__":
    measure_matching()
    measure_clubs(int(sys.argv[1]) if sys.argv[1:] else 20)
