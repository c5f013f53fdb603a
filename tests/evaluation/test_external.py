"""Exported splits, external lists, published split formats, and typeset tables."""

import json

import polars as pl
import pytest

import kithrec
from kithrec import KithrecError
from kithrec.io.split_files import read_split
from tests.browser import open_browser_page, start_chromium
from tests.helpers import load_demo_dataset


@pytest.mark.parametrize("protocol", ["time", "rated", "ego-groups"])
def test_external_lists_score_the_same_as_the_internal_model(
    run_cli, demo_directory, tmp_path, protocol
):
    arguments = [
        demo_directory / "ratings.csv",
        "--links",
        demo_directory / "links.csv",
        "--protocol",
        protocol,
    ]
    arguments += ["--repeats", "2", "--group-count", "10"]
    assert run_cli("evaluate", *arguments, "--write-splits", tmp_path)[0] == 0
    for seed in (0, 1):
        files = {path.stem: path for path in (tmp_path / f"seed-{seed}").iterdir()}
        data = kithrec.Dataset.load(files["ratings"], links=files["links"])
        model, list_options = kithrec.fit(data, "ease"), {"candidates": files.get("candidates")}
        if protocol == "ego-groups":
            lists = model.recommend_groups(files["groups"], exclude_seen="all", **list_options)
        else:
            lists = model.recommend_users(files["users"], **list_options)
        kithrec.write_table(lists, tmp_path / f"lists-{seed}.csv")
    systems = ["--model", "ease", "--lists", f"external={tmp_path}/lists-{{seed}}.csv"]
    assert run_cli("evaluate", *arguments, *systems, "-o", tmp_path / "r.json")[0] == 0
    rows = json.loads((tmp_path / "r.json").read_text())["results"]
    internal, external = (
        next(row for row in rows if row["system"].startswith(name)) for name in ("ease", "external")
    )
    # Ties are broken by the lower id, and only the internal model sees shuffled ids.
    for name in [name for name in internal if name.startswith(("low", "high", "ndcg", "variety"))]:
        assert external[name] == pytest.approx(internal[name], abs=0.003)
    assert "exists already" in run_cli("evaluate", *arguments, "--write-splits", tmp_path)[2]


def test_invalid_lists_raise_and_suspicious_lists_warn(caplog):
    def evaluate_lists(lists, label="external", seeds=(0,)):
        return kithrec.evaluate(
            load_demo_dataset(), "top-n", models="popular", seeds=seeds, lists={label: lists}
        )

    training_rows = load_demo_dataset().tables().ratings.select("user", "item").head(200)
    lists = training_rows.with_columns(rank=pl.int_range(1, pl.len() + 1).over("user"))
    evaluate_lists(lists)
    assert "have no list" in caplog.text
    assert "Is this the right split?" in caplog.text
    for expected_message, arguments in {
        "needs lists for each": (lists, "external", (0, 1)),
        "no entry for seed 1": ({0: lists}, "external", (0, 1)),
        "name of a model": (lists, "random"),
        "for no user": (lists.with_columns(user="x" + pl.col("user")),),
    }.items():
        with pytest.raises(KithrecError, match=expected_message):
            evaluate_lists(*arguments)


def test_lightgcn_split_format(run_cli, tmp_path):
    train, test = tmp_path / "train.txt", tmp_path / "test.txt"
    train.write_text("0 1 2\n1 1 3 4\r\n2 1 3\n3 1\n\n")
    test.write_text("0 3\n1 \n")
    assert read_split(train, test, "lightgcn").test.rows() == [("0", "3")]
    arguments = [
        train,
        "--test",
        test,
        "--split-format",
        "lightgcn",
        "--model",
        "popular",
        "-n",
        "1",
    ]
    status, _, messages = run_cli("evaluate", *arguments)
    assert status == 0
    assert "8 rows" in messages
    assert "NDCG@1 1.0000" in messages


def test_ncf_split_format(run_cli, tmp_path):
    train, test = tmp_path / "ml.train.rating", tmp_path / "ml.test.negative"
    train.write_text(
        "".join(f"{u}\t{i}\t1\t978824330\n" for u, i in ("01", "12", "22", "13", "14", "23"))
    )
    test.write_text("(0,3)\t4\t9\n")
    split = read_split(train, test, "ncf")
    assert split.test.rows() == [("0", "3")]
    assert split.candidates["item"].to_list() == ["3", "4", "9"]
    arguments = ["--split-format", "ncf", "--model", "popular", "-n", "1"]
    assert "NDCG@1 1.0000" in run_cli("evaluate", train, "--test", test, *arguments)[2]
    assert (
        "line 1: expected (user,item)" in run_cli("evaluate", train, "--test", train, *arguments)[2]
    )
    assert "needs one training file, and --test" in run_cli("evaluate", train, *arguments)[2]


@pytest.fixture(scope="module")
def result():
    models = {"a|b_c & 50% \\x <i>" + "y" * 40: "item-knn"}
    return kithrec.evaluate(load_demo_dataset(), models=models, seeds=[0], cutoffs=[10, 5])


def test_markdown_and_latex_tables(result, tmp_path):
    result.write(tmp_path / "t.md")
    result.write(tmp_path / "t.tex")
    markdown, latex = ((tmp_path / name).read_text().splitlines() for name in ("t.md", "t.tex"))
    best = f"{result.leaderboard['ndcg@10'][0]:.4f}"
    assert "| MAP@5 |" in markdown[0]
    assert markdown[2].startswith(rf"| a\|b\_c \& 50% \\x \<i\>{'y' * 40} | **{best}** |")
    assert latex[4].startswith(r"a\textbar{}b\_c \& 50\% \textbackslash{}x \textless{}i")
    assert rf"& \textbf{{{best}}} &" in latex[4]
    assert {line.count(" & ") for line in latex if line.endswith(r"\\")} == {14}


def test_report_fits_a_phone_viewport(result, tmp_path):
    result.write_report(tmp_path / "r.html")
    with start_chromium() as browser, open_browser_page(browser) as page:
        page.set_content((tmp_path / "r.html").read_text())
        right_edges_script = "found => found.map(one => one.getBoundingClientRect().right)"
        assert max(page.eval_on_selector_all("svg, li, p", right_edges_script)) <= 375
        heights_script = "found => found.map(one => one.getBoundingClientRect().height)"
        assert min(page.eval_on_selector_all("svg text", heights_script)) >= 11
