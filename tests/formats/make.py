"""Write a small file of each model, from synthetic data, with the lists that it gives.

Run `python -m tests.formats.make` for a new format or a new model. It never replaces a file.
"""

import json
from pathlib import Path

import polars as pl

import kithrec
from kithrec.data.demo import DEMO_GROUP, demo_tables
from kithrec.models import MODELS
from kithrec.storage.model_file import FORMAT

SMALL_MODEL_OPTIONS = {
    "blend": {"factors": 4, "head": 64},
    "als": {"factors": 4},
    "ease": {"head": 40},
    "item-knn": {"neighbours": 10},
    "bpmf": {"factors": 2, "samples": 3},
    "com": {"topics": 4},
    "crowdrec": {"topics": 4},
}


def compute_sample_lists(model):
    guest = kithrec.Guest(likes=["f101", "f105"], friends=DEMO_GROUP[:1])
    lists = (
        model.recommend(DEMO_GROUP[0], 5),
        model.recommend(guest, 5),
        model.recommend_group(None, 5, group="film night", exclude_seen="any"),
    )
    return [table["title"].to_list() for table in lists]


def main():
    tables = demo_tables()
    ratings = tables["ratings"].filter(pl.col("user").str.contains("Abara|Fujita"))
    links = tables["links"].filter(
        pl.col("user", "friend").is_in(ratings["user"].implode()).pipe(pl.all_horizontal)
    )
    history = pl.DataFrame({"group": "film night", "item": ["f110", "f170"]})
    data = kithrec.Dataset.load(
        **tables | {"ratings": ratings, "links": links}, group_history=history
    )
    directory = Path(__file__).parent / str(FORMAT)
    directory.mkdir(exist_ok=True)
    lists_path = directory / "lists.json"
    lists = json.loads(lists_path.read_text()) if lists_path.exists() else {}
    for name in MODELS:
        if name not in lists:
            model = kithrec.fit(data, name, **SMALL_MODEL_OPTIONS.get(name, {}))
            model.save(directory / f"{name}.kith")
            lists[name] = compute_sample_lists(model)
    lists_path.write_text(json.dumps(lists, indent=1) + "\n")


if __name__ == "__main__":
    main()
