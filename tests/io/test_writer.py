import zipfile

import polars as pl
import pytest

import kithrec
from kithrec.io.atomic import write_atomically

TEXTS = ["=1+1", "+cmd|x", "@SUM(A1)", "-Xy3", "@ana", "007", "http://a.b", "{=A1}", 'a,"b"\nc']
TABLE = pl.DataFrame({"item": TEXTS, "rank": range(len(TEXTS))})
READERS = {
    "parquet": pl.read_parquet,
    "json": pl.read_json,
    "jsonl": pl.read_ndjson,
    "xlsx": pl.read_excel,
}


def test_csv_escapes_only_ids_that_are_formulas(tmp_path):
    kithrec.write_table([TABLE[:2], TABLE[2:]], tmp_path / "out.csv")
    assert (
        pl.read_csv(tmp_path / "out.csv")["item"].to_list()
        == ["'" + text for text in TEXTS[:3]] + TEXTS[3:]
    )


def test_csv_escapes_owasp_prefixes_in_titles_and_headers(tmp_path):
    titles = ["+1 film", "@home", "-", "a;=1+1", "plain - text"]
    table = pl.DataFrame(
        {"title": titles, "=cmd": pl.Series(titles, dtype=pl.Categorical), "n": -1}
    )
    kithrec.write_table(table, tmp_path / "out.csv")
    output = pl.read_csv(tmp_path / "out.csv")
    expected = ["'+1 film", "'@home", "'-", "a;'=1+1", "plain - text"]
    assert output.to_dict(as_series=False) == {"title": expected, "'=cmd": expected, "n": [-1] * 5}


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_xlsx_preserves_markup_and_rejects_oversized_cells(tmp_path):
    kithrec.write_table(pl.DataFrame({"title": ["<r>x</r>"]}), tmp_path / "out.xlsx")
    assert pl.read_excel(tmp_path / "out.xlsx").item() == "<r>x</r>"
    with pytest.raises(kithrec.KithrecError, match="32,767 characters"):
        kithrec.write_table(pl.DataFrame({"title": ["x" * 40_000], "n": 1}), tmp_path / "out.xlsx")


def test_stale_temporary_directory_is_deleted_and_active_one_is_retained(tmp_path):
    abandoned = tmp_path / ".out.csv.1-abc.part"
    abandoned.mkdir()
    (abandoned / "locked").touch()
    with write_atomically(tmp_path / "out.csv") as active_path:
        kithrec.write_table(TABLE, tmp_path / "out.csv")
        assert (abandoned.exists(), active_path.exists()) == (False, True)


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("extension", READERS)
def test_other_formats_keep_text_exact(tmp_path, extension):
    path = tmp_path / f"out.{extension}"
    kithrec.write_table([TABLE[:0], TABLE[:2], TABLE[2:]], path)
    assert READERS[extension](path).rows() == TABLE.rows()
    assert list(tmp_path.iterdir()) == [path]
    if extension == "xlsx":
        assert b"<f" not in zipfile.ZipFile(path).read("xl/worksheets/sheet1.xml")


@pytest.mark.parametrize("extension", ["csv", *READERS])
def test_interrupted_write_preserves_existing_file_and_mode(tmp_path, extension):
    def generate_parts():
        yield TABLE
        raise KeyboardInterrupt

    path = tmp_path / f"out.{extension}"
    path.write_text("old")
    path.chmod(0o640)
    with pytest.raises(KeyboardInterrupt):
        kithrec.write_table(generate_parts(), path)
    assert (path.read_text(), list(tmp_path.iterdir())) == ("old", [path])
    kithrec.write_table(TABLE, path)
    assert path.stat().st_mode & 0o777 == 0o640
