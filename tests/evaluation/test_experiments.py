import json
import re
from dataclasses import replace

import numpy as np
import polars as pl
import pytest

import kithrec
from kithrec import Workers
from kithrec.evaluation.outputs import recommend_for_groups
from kithrec.evaluation.protocols import Split
from kithrec.evaluation.reproduce import listso, pfgr, pfgr_runs, study
from kithrec.evaluation.reproduce.score_table import ScoreTable
from kithrec.evaluation.runs import Runner
from kithrec.models import MODELS
from kithrec.models.layout import Floats
from kithrec.models.request import Request
from kithrec.models.user_batch import UserBatch
from kithrec.strategies import STRATEGIES
from tests.helpers import ANA, fit_demo_model, load_demo_dataset, load_demo_tables, parse_dataset


class AllTied(kithrec.Model[kithrec.Options]):
    def layout(self):
        return {"score": Floats((1,))}

    def learn(self, workers):
        return {"score": np.ones(1)}

    def score(self, request, items):
        return np.ones((len(request.members), len(items)))


@pytest.fixture(scope="module")
def dataset_with_groups():
    """The demo dataset, with timestamps and with groups that have a history."""
    tables = load_demo_tables()
    ratings = tables["ratings"].sample(fraction=1, shuffle=True, seed=0)
    groups = pl.DataFrame({"group": np.arange(240) // 3, "user": list(load_demo_dataset().users)})
    history = (
        groups.join(ratings, on="user")
        .group_by("group", maintain_order=True)
        .head(4)
        .select("group", "item")
    )
    return kithrec.Dataset.load(
        **tables | {"ratings": ratings, "groups": groups}, group_history=history
    )


SPLITS = [
    *(
        Split(name)
        for name in (
            "top-n",
            "newcomers",
            "rated",
            "friend-groups",
            "real-groups",
            "time",
            "leave-last-out",
        )
    ),
    *(
        Split("ego-groups", form_groups=formation, group_count=10)
        for formation in ("friends", "ego", "random", "similar", "clashing")
    ),
]


@pytest.mark.parametrize("split", SPLITS, ids=lambda split: f"{split.protocol}-{split.form_groups}")
def test_answers_are_absent_from_the_training_data(dataset_with_groups, split):
    task = split.create_task(dataset_with_groups, 0)
    assert task.answers.height > 30
    assert task.answers.join(task.tables.ratings, on=["user", "item"]).is_empty()
    if task.candidates is not None:
        assert task.answers.join(task.candidates, on=task.candidates.columns, how="anti").is_empty()
    if split.protocol == "time":
        times = task.answers.join(dataset_with_groups.tables().ratings, on=["user", "item"])["time"]
        assert times.min() > task.tables.ratings["time"].max()
    shuffled_task = task.shuffle_ids(0)
    assert shuffled_task.decode_ids(shuffled_task.answers).equals(task.answers)
    result = kithrec.evaluate(
        dataset_with_groups,
        split.protocol,
        models="als",
        seeds=[0],
        form_groups=split.form_groups,
        group_count=10,
    )
    assert result.leaderboard.height == 3 + (split.protocol in ("time", "leave-last-out"))
    assert result.verdict.endswith("none of these models uses the links.")


def test_link_ablation_uses_the_best_model_with_links():
    models = {"blind": "item-knn", "weak": "pfgr,prior=flat", "strong": "pfgr"}
    result = kithrec.evaluate(load_demo_dataset(), models=models, seeds=[0])
    assert result.compute_mean("strong") > result.compute_mean("weak")
    assert result.settings["links_compared"] == ["strong", "strong, no links"]


def test_leave_last_out_with_liked_and_all_answers():
    data = parse_dataset("u a 5 1, u b 1 3, u c 4 2, v a 5 9, v c 5 2, w b 3 1")
    liked, all_rows = (
        Split("leave-last-out", answers=answers).create_task(data, 0)
        for answers in ("liked", "all")
    )
    assert liked.answers.select("user", "item").rows() == [("v", "a")]
    assert all_rows.answers.select("user", "item").rows() == [("u", "b"), ("v", "a")]
    assert liked.tables.ratings.equals(all_rows.tables.ratings)
    with pytest.raises(kithrec.KithrecError, match="needs a time column"):
        Split("leave-last-out").create_task(data.drop_times(), 0)


def test_ego_groups_rank_the_union_of_member_candidates():
    task = Split("ego-groups", group_count=5).create_task(load_demo_dataset(), 0)
    candidates = task.candidates.group_by("user", maintain_order=True).head(2)
    model = kithrec.fit(task.train, "popular").model
    [[output]] = recommend_for_groups(
        [(model, [STRATEGIES["product"]()])],
        replace(task, candidates=candidates),
        [99],
        Workers(1),
        False,
    )
    expected = task.groups.join(candidates, on="user").select("group", "item")
    assert set(output.lists[99].drop("rank").rows()) == set(expected.rows())


def test_score_table_matches_its_model():
    model, items = (
        fit_demo_model("item-knn").model,
        np.array([3, 7, load_demo_dataset().placeholder_item]),
    )
    request = Request.from_members(
        load_demo_dataset(), UserBatch.from_users(load_demo_dataset(), np.array([-1, 0, 239]))
    )
    assert np.array_equal(
        ScoreTable.from_model(model, Workers(1)).score(request, items), model.score(request, items)
    )


def test_similar_groups_span_fewer_communities_than_clashing_groups():
    def count_communities_per_group(formation):
        groups = (
            Split("top-n", form_groups=formation, group_sizes=(4,), group_count=40)
            .create_task(load_demo_dataset(), 0)
            .groups
        )
        surnames = sorted({user.split()[1] for user in load_demo_dataset().users})
        communities = {
            user: surnames.index(user.split()[1]) // 2 for user in load_demo_dataset().users
        }
        community = pl.col("user").replace_strict(communities)
        return groups.group_by("group").agg(count=community.n_unique())["count"].mean()

    assert count_communities_per_group("similar") < 1.8 <= count_communities_per_group("clashing")


def test_ties_do_not_leak_through_ids_or_candidate_order():
    """Each answer has the lowest id and is the first candidate, which must not raise the score."""
    users = np.arange(300)
    rows = pl.DataFrame({"user": users, "item": "z"})
    test = pl.DataFrame({"user": users, "item": [f"a{user}" for user in users]})
    others = pl.DataFrame(
        {"user": users.repeat(9), "item": [f"b{number}" for number in range(2700)]}
    )
    data = kithrec.Dataset.load(
        rows, items=pl.concat([rows, test, others]).select("item", title="item")
    )
    result = kithrec.evaluate(
        data,
        "fixed",
        models=[AllTied()],
        cutoffs=[1],
        seeds=[0],
        test=test,
        candidates=pl.concat([test, others]),
    )
    assert result.estimate("AllTied").mean == pytest.approx(0.1, abs=0.05)


def test_group_includes_a_member_with_no_training_rows():
    data, test = (
        parse_dataset("u a 5, u b 4, v b 5, w a 2", "u v"),
        pl.DataFrame({"user": ["v", "u"], "item": ["b", "b"]}),
    )
    result = kithrec.evaluate(data, "friend-groups", test=test, group_sizes=(2,), seeds=[0])
    assert set(result.members["user"]) == {"u", "v"}


def test_evaluate_command_writes_all_outputs(run_cli, demo_directory, tmp_path):
    files = [demo_directory / "ratings.csv", "--links", demo_directory / "links.csv"]
    arguments = "--protocol friend-groups --group-count 20 --repeats 2 -n 10 -n 3"
    arguments += " --model als,factors=8 --model blend --strategy fair --strategy usrg"
    outputs = [
        "-o",
        tmp_path / "r.json",
        "--members-output",
        tmp_path / "m.csv",
        "--report",
        tmp_path / "r.html",
    ]
    assert run_cli("evaluate", *files, *arguments.split(), *outputs)[0] == 0
    result = json.loads((tmp_path / "r.json").read_text())
    assert {row["system"] for row in result["results"]} >= {
        "als,factors=8 + usrg (reconstruction)",
        "popular + product",
        "random + product",
    }
    assert (
        result["settings"]["seeds"],
        result["settings"]["models"]["als,factors=8"]["factors"],
    ) == ([0, 1], 8)
    assert result["settings"]["links_compared"][1].startswith("blend + ")
    best, members = result["results"][0], pl.read_csv(tmp_path / "m.csv")
    assert best["low"] < best["hr@10"] < best["high"]
    assert {"proportionality@3", "envy_freeness@10", "coverage@3", "min_dfh@3"} <= best.keys()
    by_group = (
        members.filter(system=best["system"]).group_by("seed", "group").agg(pl.col("hr@10").mean())
    )
    assert by_group["hr@10"].mean() == pytest.approx(best["hr@10"])
    assert ANA in members["user"]
    page = (tmp_path / "r.html").read_text()
    assert (page.count("<svg"), ANA in page) == (3, False)
    assert all(f"<dt>{name.partition('@')[0]}</dt>" in page for name in best if "@" in name)
    assert not re.search(r'(src|href)="(?!#)', page)


def test_report_escapes_labels(tmp_path):
    kithrec.evaluate(
        load_demo_dataset(), models={"<script>$x$": "popular"}, seeds=[0]
    ).write_report(tmp_path / "r.html")
    assert "<script>" not in (tmp_path / "r.html").read_text()


def test_tuning_is_independent_of_the_test_rows():
    held_out = (
        Split("top-n")
        .create_task(load_demo_dataset().drop_times(), 0)
        .answers.select("user", "item", is_held_out=True)
    )
    ratings = (
        load_demo_tables()["ratings"].drop("time").join(held_out, on=["user", "item"], how="left")
    )
    swapped = ratings.select(
        "user", "item", rating=pl.when("is_held_out").then(9 - pl.col("rating")).otherwise("rating")
    )
    results = [
        kithrec.tune(kithrec.Dataset.load(rows, liked_from=0.9), "als", trials=3)
        for rows in (ratings.drop("is_held_out"), swapped)
    ]
    assert results[0] == results[1]


@pytest.mark.parametrize(("paper", "name"), [(listso, "filmtrust"), (pfgr, "ciao")])
def test_reproduction_resumes_from_checkpoints(tmp_path, monkeypatch, paper, name):
    (tmp_path / name).mkdir()
    for table, frame in load_demo_tables().items():
        kithrec.write_table(frame, tmp_path / name / f"{table}.csv")
    monkeypatch.setattr(listso, "HELD_OUT_COUNTS", (10,))
    monkeypatch.setattr(pfgr_runs, "QUICK_GROUP_COUNT", 5)

    def run_reproduction():
        return paper.reproduce(
            study.Study(
                tmp_path, tmp_path / "progress", True, Workers(), {"popular": MODELS["bias"]()}
            )
        )

    first = run_reproduction()
    first.write(tmp_path / "r.html")
    assert ("(0.732)" if paper is listso else "(0.145)") in (tmp_path / "r.html").read_text()
    assert "popular, as named" in (tmp_path / "r.html").read_text()
    monkeypatch.setattr(Runner, "fit", None)
    assert run_reproduction().sections[0].table.equals(first.sections[0].table)
