"""The manual's examples run, its links resolve, and its generated pages are current."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
import uuid
from functools import partial
from pathlib import Path

import psycopg
import pytest
from fastapi.testclient import TestClient

import kithrec
from kithrec.models.blend.signals import SIGNALS
from kithrec.server import limits
from kithrec.server.app import create_app
from kithrec.server.settings import Settings
from tests.helpers import load_demo_tables
from tests.servers import Server
from tools.generate_reference import GENERATORS, render_page

ROOT = Path(__file__).parent.parent
PAGES = {
    path.relative_to(ROOT).as_posix(): path.read_text(encoding="utf-8")
    for path in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
}
#: The examples in this section need a database, so `test_nightly_job_replaces_all_lists` runs them.
[NIGHTLY_JOB_SECTION] = re.findall(
    r"(?ms)^## A nightly job from PostgreSQL$.*?(?=^## |\Z)", PAGES["docs/guides/updating.md"]
)
#: Its examples need a server, so `test_scenarios_guide_reaches_a_verdict` runs them.
SCENARIOS_GUIDE = "docs/guides/scenarios.md"


def find_code_blocks(text, *languages):
    """Return the language and the code of each fenced block of `text` in one of `languages`."""
    blocks = re.findall(r"(?ms)^```(\w+)\n(.*?)^```", text)
    return [(language, code) for language, code in blocks if language in languages]


def run_shell(code, run_cli):
    """Run `code` and assert success. A plain kithrec command runs in-process, which is faster."""
    lines = code.replace("\\\n", "").splitlines()
    are_independent = all(line.startswith("kithrec ") for line in lines)
    for command in lines if are_independent else [code]:
        if re.fullmatch(r"""kithrec ([\w ./=,-]|"[^"$]*"|'[^']*')*""", command):
            status, _, stderr = run_cli(*shlex.split(command)[1:])
        else:
            process = subprocess.run(
                ["bash", "-ec", command], capture_output=True, text=True, check=False
            )
            status, stderr = process.returncode, process.stderr
        assert status == 0, f"{command}\n{stderr}"


@pytest.fixture
def working_directory(tmp_path, monkeypatch):
    """An empty working directory, with this interpreter's scripts on PATH."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")


@pytest.mark.usefixtures("working_directory")
@pytest.mark.parametrize(
    "page",
    [
        page
        for page, text in PAGES.items()
        if find_code_blocks(text, "sh", "python") and page != SCENARIOS_GUIDE
    ],
)
def test_shell_and_python_examples_run(page, demo_directory, run_cli, request):
    # The example of a custom signal appends to SIGNALS.
    request.addfinalizer(partial(SIGNALS.__setitem__, slice(None), [*SIGNALS]))
    if page == "README.md":
        for file_name, table_name in (("ratings.csv", "ratings"), ("friends.csv", "links")):
            kithrec.write_table(load_demo_tables()[table_name], file_name)
    text = PAGES[page].replace(NIGHTLY_JOB_SECTION, "")
    examples = find_code_blocks(text, "sh", "python")
    if not any("demo --write" in code for _, code in examples):  # It needs the tutorial's files.
        shutil.copytree(demo_directory, "town")
        shutil.move("town/town.kith", ".")
    for file_name, rows in re.findall(r'(?ms)^```csv title="(.*?)"\n(.*?)^```', text):
        Path(file_name).write_text(rows, encoding="utf-8")
    namespace = {"__name__": "example"}
    for language, code in examples:
        if language == "python":
            exec(code, namespace)
        else:
            run_shell(code, run_cli)


@pytest.mark.parametrize(
    "page", [page for page, text in PAGES.items() if find_code_blocks(text, "http")]
)
def test_http_examples_succeed(page, demo_directory, tmp_path):
    model_path = shutil.copy(demo_directory / "town.kith", tmp_path)
    app = create_app(Settings(str(model_path), store=str(tmp_path / "events.db")))
    with TestClient(app, "http://localhost") as client:
        for _, code in find_code_blocks(PAGES[page], "http"):
            for example in code.split("\n\n"):
                method, route, *body = example.split(maxsplit=2)
                response = client.request(method, route, content="".join(body))
                assert response.status_code == 200, response.text
                assert not re.search('Unknown|"known":false', response.text)


@pytest.mark.usefixtures("working_directory")
def test_scenarios_guide_reaches_a_verdict(run_cli):
    commands = find_code_blocks(PAGES[SCENARIOS_GUIDE], "console")[0][1]
    fit_command, serve_command = (line.removeprefix("$ ") for line in commands.splitlines())
    run_shell(fit_command, run_cli)
    namespace = {}
    with Server(*shlex.split(serve_command)[1:]) as server:
        for _, code in find_code_blocks(PAGES[SCENARIOS_GUIDE], "python"):
            exec(code.replace("http://localhost:8000", server.address), namespace)
    assert namespace["stats"].verdict.winner == "comedies"


@pytest.fixture
def database(postgres, monkeypatch):
    monkeypatch.setenv("DATABASE_URL", postgres.url)
    with psycopg.connect(postgres.url, autocommit=True) as connection:
        yield connection


@pytest.mark.usefixtures("working_directory")
@pytest.mark.parametrize("language", ["sh", "python"])
def test_nightly_job_replaces_all_lists(database, run_cli, language):
    ana, ben, newcomer, erased_user = (uuid.UUID(int=number) for number in range(1, 5))
    rows = [(ben, item, None, None) for item in range(10, 130)] + [
        (ana, 1, 5, "2024-03-01 09:00-08"),
        (ana, 1, 1, "2024-03-01 18:00+09"),  # Later in local time, but earlier in UTC.
        (ana, 10, 4.5, None),
        (erased_user, 2, 2, None),
    ]
    [(_, schema_sql)] = find_code_blocks(NIGHTLY_JOB_SECTION, "sql")
    database.execute(schema_sql)
    cursor = database.cursor()
    cursor.executemany("INSERT INTO ratings VALUES (%s, %s, %s, %s)", rows)
    cursor.executemany("INSERT INTO follows VALUES (%s, %s)", [(newcomer, ana), (erased_user, ana)])
    database.execute("INSERT INTO erased VALUES (%s)", (erased_user,))
    database.execute("INSERT INTO recommendations (user_id) VALUES (%s)", (erased_user,))
    [(_, code)] = find_code_blocks(NIGHTLY_JOB_SECTION, language)
    exec(code, {}) if language == "python" else run_shell(code, run_cli)
    counts = database.execute("SELECT user_id, count(*) FROM recommendations GROUP BY 1").fetchall()
    assert dict(counts) == {ana: 10, ben: 1, newcomer: 10}
    dataset = kithrec.load("nightly.kith").data
    assert dataset.history.rows.values[dataset.history.rows.get_row_slice(0)].tolist() == [5, 4.5]
    assert dataset.tables().ratings["rating"].null_count() == 120


def test_every_http_limit_is_documented():
    section = PAGES["docs/reference/http.md"].partition("\n## Limits\n")[2]
    expected = {f"{value:,}" for name, value in vars(limits).items() if name.isupper()}
    assert expected - set(re.findall(r"\d+(?:,\d+)*", section)) == set()


@pytest.mark.parametrize("page", PAGES)
def test_links_resolve(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", PAGES[page]):
        path = (ROOT / page).parent / target if target else ROOT / page
        assert path.exists()
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", path.read_text(encoding="utf-8").lower())
            slugs = [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]
            assert anchor in slugs


def test_every_page_is_in_the_navigation_and_the_tables_of_contents():
    config = tomllib.loads((ROOT / "zensical.toml").read_text(encoding="utf-8"))
    expected = {page.removeprefix("docs/") for page in PAGES if page.count("/") > 1}
    for text in (str(config["project"]["nav"]), PAGES["docs/index.md"], PAGES["README.md"]):
        assert {page for page in expected if page not in text} == set()


@pytest.mark.parametrize("path", GENERATORS, ids=lambda path: path.name)
def test_generated_page_is_current(path):
    hint = "Run `python -m tools.generate_reference`."
    assert path.read_text(encoding="utf-8") == render_page(path), hint
