import io
import json
import os
import pty
import shutil
import subprocess
import sys

import polars as pl
import pytest

import kithrec
from tests.helpers import ANA, BEN, DEV, KITHREC, fit_demo_model, get_item_ids, load_demo_dataset


def parse_csv(output):
    return pl.read_csv(io.StringIO(output))


@pytest.fixture
def working_directory(demo_directory, tmp_path, monkeypatch):
    shutil.copytree(demo_directory, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_command_output_equals_python_api(run_cli, working_directory):
    command = "fit ratings.csv --links links.csv --items items.csv --groups groups.csv -o m.kith"
    assert run_cli(*command.split())[0] == 0
    for path in working_directory.glob("*.csv"):
        path.unlink()
    model = fit_demo_model("blend")
    guest = kithrec.Guest("Kim", likes=["f101", "Orbit of Kalyx"], friends=[BEN])
    guest_spec = f"name=Kim;likes=f101|Orbit of Kalyx;friends={BEN}"
    for arguments, expected in (
        (["recommend", "--user", ANA, "--explain"], model.recommend(ANA, explain=True)),
        (
            ["recommend", "--guest", guest_spec, "--where", "category=Crime"],
            model.recommend(guest, where={"category": "Crime"}),
        ),
        (["recommend", "--all", "-n", 2, "--threads", 1], model.recommend_users(n=2)),
        (
            ["group", "--member", DEV, "--guest", guest_spec, "--weight", "Kim=3"],
            model.recommend_group([DEV, guest], weights={"Kim": 3}),
        ),
        (
            ["group", "--group", "film night", "--strategy", "acg", "--set", "pool=1"],
            model.recommend_group(group="film night", strategy="acg", strategy_options={"pool": 1}),
        ),
        (["pick", "--member", ANA, "--guest", guest_spec], model.pick([ANA, guest])),
        (
            ["recommend", "--user", ANA, "--rank-by", "enjoyment"],
            model.recommend(ANA, rank_by="enjoyment"),
        ),
        (["similar", "--item", "f101"], model.similar("f101")),
    ):
        status, output, _ = run_cli(arguments[0], "m.kith", *arguments[1:])
        assert status == 0
        assert parse_csv(output).cast(expected.schema).equals(expected)


def test_list_commands_read_and_write_files(run_cli, working_directory):
    (working_directory / "users.txt").write_text(f"{ANA}\nnobody\n")
    status, output, messages = run_cli(
        "recommend", "town.kith", "--users", "users.txt", "-o", "out.parquet"
    )
    assert (status, output) == (0, "")
    assert "1 of 2 users are unknown" in messages
    assert pl.read_parquet("out.parquet").columns[:4] == ["user", "item", "rank", "score"]
    assert (
        parse_csv(run_cli("group", "town.kith", "--groups", "groups.csv")[1])["group"]
        .unique()
        .item()
        == "film night"
    )
    run_cli(
        "group", "town.kith", "--member", ANA, "--member", DEV, "--members-output", "members.json"
    )
    assert {"member", "place", "satisfaction"} <= set(pl.read_json("members.json").columns)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("recommend town.kith --user Ana_Abara", "Did you mean 'Ana Abara'"),
        ("recommend town.kith", "Specify the users"),
        ("recommend ratings.csv --all", "not a kithrec model"),
        ("recommend town.kith --all -o out.txt", "Cannot tell the format"),
        ("recommend town.kith --all -n x", "-n"),
        ("recommend town.kith --users groups.csv -o ./groups.csv", "also an input"),
        ("fit ratings.csv --links links.csv -o links.csv", "also an input"),
        ("group town.kith --group x -o a.csv --members-output ./a.csv", "input or output"),
        ("group town.kith --group x -o a.csv --members-output b.txt", "Cannot tell the format"),
        ("evaluate ratings.csv -o a.csv --members-output a.csv", "input or output"),
        ("evaluate ratings.csv -o a.json --report a.json", "input or output"),
        ("evaluate ratings.csv --form-groups random --group-count 0", "1 or more"),
        ("fit missing.csv -o m.kith", "No such file"),
        ("fit ratings.csv --set factor=3 -o m.kith", "Did you mean 'factors'"),
        ("fit ratings.csv --model sorec --set learning_rate=1e6 -o town.kith", "diverged"),
        ("fit ratings.csv --model os:getcwd -o m.kith", "not a subclass"),
        ("evaluate ratings.csv --columns time= --protocol time", "needs a time column"),
        ("serve town.kith --host 0.0.0.0", "needs a token"),
        ("update missing.kith ratings.csv", "No such file"),
        ("demo --write .", "already exists"),
        ("frobnicate", "No such command"),
    ],
)
def test_bad_input_prints_one_error_line_and_changes_no_file(
    run_cli, working_directory, monkeypatch, command, message
):
    monkeypatch.delenv("KITHREC_TOKEN", raising=False)
    original_contents = {path: path.read_bytes() for path in working_directory.iterdir()}
    status, output, messages = run_cli(*command.split())
    assert (status, output) == (2, "")
    assert messages.splitlines()[-1].startswith("error: ")
    assert message in messages.splitlines()[-1]
    assert {path: path.read_bytes() for path in working_directory.iterdir()} == original_contents


def test_inspect_reports_dropped_rows(run_cli, working_directory):
    (working_directory / "r.csv").write_text("who;film;stars\na;x;4\na;x;5\nb;x;bad\nb;y;1\n")
    output = run_cli("inspect", "r.csv", "--columns", "user=who", "--skip-bad-rows")[1]
    assert all(
        text in output
        for text in ("ratings from 1 to 5", "set aside 1 row(s)", "line 4", "1 row(s) repeat")
    )


def test_update_and_fit_erase_users(run_cli, working_directory):
    (working_directory / "new.csv").write_text("user,item,rating\nZed,f161,5\n")
    (working_directory / "gone.csv").write_text(f"user\n{ANA}\n")
    assert run_cli("update", "town.kith", "new.csv", "--forget-user", ANA)[0] == 0
    fit_command = "fit ratings.csv --links links.csv --forget-users gone.csv -o night.kith"
    assert run_cli(*fit_command.split())[0] == 0
    assert "f161" not in get_item_ids(kithrec.load("town.kith").recommend("Zed", 500))
    assert not any(
        ANA.encode() in (working_directory / name).read_bytes()
        for name in ("town.kith", "night.kith")
    )


def test_fit_accepts_tune_output(run_cli, working_directory):
    status, output, _ = run_cli(
        "tune",
        "ratings.csv",
        "--model",
        "als",
        "--trials",
        6,
        "--set",
        "sweeps=3",
        "-o",
        "best.json",
    )
    tuning_result = json.loads((working_directory / "best.json").read_text())
    assert (status, len(tuning_result["trials"])) == (0, 6)
    assert tuning_result["score"] == max(trial["score"] for trial in tuning_result["trials"])
    run_cli("fit", "ratings.csv", "--config", "best.json", "-o", "a.kith")
    run_cli("fit", "ratings.csv", *output.split(), "-o", "b.kith")
    assert (working_directory / "a.kith").read_bytes() == (
        working_directory / "b.kith"
    ).read_bytes()
    assert (
        tuning_result["options"].items()
        <= kithrec.load("a.kith").engine.describe_model()["options"].items()
    )


def test_demo_prints_lists_and_writes_templates(run_cli, tmp_path):
    status, output, _ = run_cli("demo")
    assert status == 0
    assert f"mostly for {DEV}" in output
    run_cli("demo", "--write", tmp_path / "town")
    assert (
        f"{load_demo_dataset().row_count:,}" in run_cli("inspect", tmp_path / "town/ratings.csv")[1]
    )


def test_terminal_table_escapes_markup_and_control_codes(tmp_path):
    titles = pl.DataFrame({"item": ["b"], "title": ["[red]x[/red] \x1b[2J :smile:"]})
    data = kithrec.Dataset.load(
        pl.DataFrame({"user": ["u", "v"], "item": ["a", "b"]}), items=titles
    )
    kithrec.fit(data, "popular").save(tmp_path / "m.kith")
    primary_fd, secondary_fd = pty.openpty()
    subprocess.run(
        [*KITHREC, "recommend", tmp_path / "m.kith", "--user", "u"], stdout=secondary_fd, check=True
    )
    output = os.read(primary_fd, 10_000).decode()
    assert "[red]x[/red] \\x1b[2J :smile:" in output
    assert "─" in output


def test_help_imports_no_numeric_libraries():
    probe = (
        "from kithrec.cli.main import run; import sys; run(['fit', '--help']); print(*sys.modules)"
    )
    module_names = subprocess.run(
        [sys.executable, "-c", probe], capture_output=True, text=True, check=True
    ).stdout.split()
    assert "typer" in module_names
    assert not {"numpy", "numba", "polars", "scipy"} & set(module_names)


@pytest.mark.parametrize(
    "command",
    [
        "recommend town.kith --users",
        "group town.kith --groups",
        "inspect ratings.csv --forget-users",
        "evaluate ratings.csv --model popular --repeats 2 --test",
    ],
)
def test_dropped_rows_are_reported_for_every_input_file(run_cli, working_directory, command):
    (working_directory / "some.csv").write_text(f"group,user,item\na,{ANA},f101\na,#REF!,f102\n")
    status, output, messages = run_cli(*command.split(), "some.csv", "--skip-bad-rows")
    assert (status, (output + messages).count("set aside 1 row")) == (0, 1)
