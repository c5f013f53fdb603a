import datetime
import gzip
import io
import uuid
import zipfile

import pandas as pd
import polars as pl
import pytest
import xlsxwriter
from hypothesis import given
from hypothesis import strategies as st

import kithrec
from kithrec import KithrecError
from kithrec.ingest.tabular.reader import read_table
from kithrec.io import schemas
from kithrec.io.table import ReadOptions

CLEAN_CSV = "user,item,rating\n007,a,4.5\n7,b,2\nNA,a,\n7,c,1\n"
EXPECTED_ROWS = [("007", "a", 4.5), ("7", "b", 2), ("NA", "a", None), ("7", "c", 1)]
HEADERLESS_CSV = CLEAN_CSV.partition("\n")[2]
JSON_LINES = pl.DataFrame(EXPECTED_ROWS, ["user", "item", "rating"], orient="row").write_ndjson()


@pytest.fixture
def read_rows(tmp_path):
    def read_content(content, schema=schemas.RATINGS, **options):
        path = tmp_path / "table [1].dat"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        rows = read_table(path, schema, ReadOptions(**options)).rows.drop("line")
        return rows.select(column for column in rows if column.count()).rows()

    return read_content


def build_workbook(*sheets):
    content = io.BytesIO()
    with xlsxwriter.Workbook(content) as workbook:
        for rows in sheets:
            sheet = workbook.add_worksheet()
            for row_index, row in enumerate(rows):
                sheet.write_row(row_index, 0, row)
    return content.getvalue()


def build_workbook_with_error_cell():
    content = io.BytesIO()
    with xlsxwriter.Workbook(content) as workbook:
        sheet = workbook.add_worksheet()
        sheet.write_row(0, 0, ["user", "item", "rating"])
        sheet.write_row(1, 0, ["a", "b"])
        sheet.write_formula(1, 2, "=1/0", None, "#DIV/0!")
    return content.getvalue()


FILE_VARIANTS = {
    "semicolons and decimal commas": CLEAN_CSV.replace(",", ";").replace(".", ","),
    "the same without a header": HEADERLESS_CSV.replace(",", ";").replace(".", ","),
    "quoted decimal comma": CLEAN_CSV.replace("4.5", '"4,5"'),
    "tabs": CLEAN_CSV.replace(",", "\t"),
    "pipes": CLEAN_CSV.replace(",", "|"),
    "double colons": HEADERLESS_CSV.replace(",", "::"),
    "aligned spaces": " " + CLEAN_CSV.replace(",", "   ").replace("\n", " \n "),
    "spaces without a header": HEADERLESS_CSV.replace(",", " "),
    "padding": CLEAN_CSV.replace(",", " , "),
    "crlf and a bom": "\ufeff" + CLEAN_CSV.replace("\n", "\r\n"),
    "cr": CLEAN_CSV.replace("\n", "\r"),
    "blank rows": "\n" + CLEAN_CSV.replace("\n", "\n\n,,\n"),
    "a title": "User item ratings, by month\n\n" + CLEAN_CSV,
    "a padded title": "Ratings export,,\n" + CLEAN_CSV,
    "a separator hint": "sep=;\n" + CLEAN_CSV.replace(",", ";"),
    "comments": "# Made in 2020\n# by a crawler\n" + HEADERLESS_CSV,
    "all quoted": "".join(
        '"' + line.replace(",", '", "') + '"\n' for line in CLEAN_CSV.splitlines()
    ),
    "synonyms": "UserID,movie_id,Stars\n" + HEADERLESS_CSV,
    "recbole": "user_id:token,item_id:token,rating:float\n" + HEADERLESS_CSV,
    "another order": 'rating,note,item,user\n4.5,x,a,007\n2,"y,\nz",b,7\n,,a,NA\n1,,c,7\n',
    "trailing separators": CLEAN_CSV.replace("\n", ",,\n"),
    "joined files": CLEAN_CSV.replace("NA,", "\ufeffuser,item,rating\nNA,"),
    "a row of totals": CLEAN_CSV + "Total,,7.5\n",
    "a bare total": CLEAN_CSV + "Grand total:,,\n",
    "a code fence": f"```csv\n{CLEAN_CSV}```\n",
    "json in a code fence": f"```json\n{JSON_LINES}```",
    "json with a comment and cr": "// Exported\r" + JSON_LINES.replace("\n", "\r"),
    "full-width brackets": "user,item,rating\uff08stars\uff09\n" + HEADERLESS_CSV,
    "full-width digits": CLEAN_CSV.replace("4.5", "\uff14\uff0e\uff15"),
    "gzip": gzip.compress(CLEAN_CSV.encode()),
    "json lines": JSON_LINES,
    "xlsx": build_workbook(
        [["Notes"]],
        [
            ["Title"],
            [],
            ["user", "item", "rating"],
            EXPECTED_ROWS[0],
            (7.0, "b", 2),
            *EXPECTED_ROWS[2:],
        ],
    ),
}


@pytest.mark.parametrize("variant", FILE_VARIANTS)
def test_file_variant_equals_clean_file(read_rows, variant):
    assert read_rows(FILE_VARIANTS[variant]) == EXPECTED_ROWS


def test_frames_and_parquet(read_rows):
    frame, content = (
        pl.DataFrame(EXPECTED_ROWS, ["user", "item", "rating"], orient="row"),
        io.BytesIO(),
    )
    frame.write_parquet(content)
    assert read_rows(content.getvalue()) == EXPECTED_ROWS
    pandas = pd.DataFrame(EXPECTED_ROWS, columns=frame.columns)
    for source in (
        frame,
        frame.lazy(),
        pandas,
        pandas.set_index("user"),
        pd.DataFrame(EXPECTED_ROWS),
    ):
        assert read_table(source, schemas.RATINGS).rows.drop("line").rows() == EXPECTED_ROWS


def test_ids_are_text(read_rows):
    key = uuid.UUID(int=5)
    for users, expected in (
        ([7], "7"),
        ([7.0], "7"),
        ([key.bytes], str(key)),
        ([key], str(key)),
        ([" e\u0301\xa0b"], "é b"),
    ):
        frame = pl.DataFrame({"user": users, "item": "a"})
        assert read_table(frame, schemas.RATINGS).rows["user"].to_list() == [expected]
    assert read_rows("user,item\n7.0,1.0\n8.0,1.5\n") == [("7", "1.0"), ("8", "1.5")]


def test_spaces_and_unbalanced_quotes_are_preserved(read_rows):
    assert read_rows("Ana Lopez\nBen Ito\n", schemas.USERS) == [("Ana Lopez",), ("Ben Ito",)]
    assert read_rows("user\nLopez, Ana\nben\ncleo\n", schemas.USERS) == [
        ("Lopez, Ana",),
        ("ben",),
        ("cleo",),
    ]
    assert read_rows("Ana Lopez,Big Fish\nBen Ito,Red Sun\n") == [
        ("Ana Lopez", "Big Fish"),
        ("Ben Ito", "Red Sun"),
    ]
    text = 'id\tname\n1\t"Weird Al" Yankovic\n2\t12" Mix\n3\t"A ""B"""\n'
    assert read_rows(text, schemas.ITEMS) == [
        ("1", '"Weird Al" Yankovic'),
        ("2", '12" Mix'),
        ("3", 'A "B"'),
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            "user,item,rating\na,b,3\n\nc,d,good\n",
            r"line 4: the rating is not a finite number: 'good'",
        ),
        ("user,item,rating\na,b,inf\n", "line 2: the rating is not a finite"),
        ('user,item,rating,note\na,b,3,"x\ny"\nc,d,nan,\n', "line 4"),
        ("user,item,rating\na,b,4,5\n", "line 2: more cells"),
        ("user,item,rating\na,,4\n", "line 2: the item is empty"),
        ("user,item\n#N/A,a\n", "line 2: the user is a spreadsheet's error"),
        ("a\tb\n\\N\tb\n", "line 2: the user is .* a database's NULL"),
        ("1,2,2020-01-01\n1,3,2020-01-02\n", "Every row is affected.*`columns`"),
        (build_workbook_with_error_cell(), "row 2: the rating is not a finite number: '#DIV/0!'"),
        ("user,item,plays\na,b,1.200\na,c,7\n", "'1.200' may separate decimals or thousands"),
        ('[{"user": "a", "item": NaN}]', "as JSON records"),
        ("user,item\na,9.78E+12\n", "lost digits"),
        ("1,2,3,4,5,6\n1,3,3,4,5,6\n", "6 columns and no header.*`columns="),
        ("who,what,much\n1,2,3\n1,3,4\n2,3,4\n", "no user column.*`columns=.'user': 'NAME'"),
        ("user,item,note\n1,2,3\n1,3,4\n2,3,5\n", "is 'note' the rating"),
        ("user,item,rating,Rating\n1,2,3,4\n", "two columns called"),
        ("user,item\nzoë,a\n".encode("cp1252"), "line 2: not UTF-8.*`encoding"),
        ("user,item\n".encode("utf-16-le"), "`encoding"),
        (
            "user,item,time\na,b,01/02/2024\na,b,02/01/2024\n",
            "day or the month first.*`time_format=",
        ),
        (gzip.compress(CLEAN_CSV.encode())[:-9], "Cannot read"),
        (build_workbook([["user", "item"]])[:-30], "Cannot read"),
        (build_workbook([["user", "item"]]).replace(b"xl/", b"", 1), "Cannot read"),
        (gzip.compress(b"a,b\n" * 20_000_000), "limit of 200 times"),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_invalid_input_raises_with_cause(read_rows, content, message):
    with pytest.raises(KithrecError, match=message):
        read_rows(content)


def test_oversized_workbook_is_rejected(read_rows):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/worksheets/sheet1.xml", b" " * 80_000_000)
    with pytest.raises(KithrecError, match="limit of 200 times"):
        read_rows(content.getvalue())
    content = io.BytesIO()
    with xlsxwriter.Workbook(content) as workbook:
        sheet = workbook.add_worksheet()
        sheet.write(0, 0, "user")
        sheet.write(1_000_000, 16_000, "far")
    with pytest.raises(KithrecError, match="limit of 2,000 columns"):
        read_rows(content.getvalue())


def test_options_resolve_ambiguous_input(read_rows):
    assert read_rows("user,item\nzoë,a\n".encode("cp1252"), encoding="cp1252") == [("zoë", "a")]
    assert read_rows(
        "who,what,much\n1,2,3\n", columns={"user": "who", "item": "What", "rating": 3}
    ) == [("1", "2", 3)]
    assert read_rows("1,2,9,4,9,9\n", columns={"user": 1, "item": 2, "rating": 4}) == [
        ("1", "2", 4)
    ]
    assert read_rows("user,item,rating\na,b,x\nc,d,2\n", skip_bad_rows=True) == [("c", "d", 2)]
    assert read_rows("user,item,time\na,b,02/01/1970\n", time_format="%d/%m/%Y") == [
        ("a", "b", 86400)
    ]
    with pytest.raises(KithrecError, match="no column 'Strs'"):
        read_rows(CLEAN_CSV, columns={"rating": "Strs"})


@pytest.mark.parametrize(
    "time_text",
    [
        "1706708700",
        "1706708700000",
        "2024-01-31T14:45:00+01:00",
        "2024-01-31 13:45:00.000Z",
        "31.01.2024 13:45",
        "1/31/24 1:45 PM",
        "31/01/2024 13:45:00",
        "202401311345",
        "2024-01-31 14:45:00 +0100 CET",
        "2024/01/31 2:45:00 PM GMT+1",
    ],
)
def test_time_formats(read_rows, time_text):
    expected = datetime.datetime(2024, 1, 31, 13, 45, tzinfo=datetime.UTC).timestamp()
    assert read_rows(f"user,item,time\na,b,{time_text}\n") == [("a", "b", expected)]


def test_time_units_and_short_years_are_inferred_per_cell(read_rows):
    def parse_years(*times):
        rows = read_rows("user,item,time\n" + "".join(f"a,b,{time}\n" for time in times))
        return [datetime.datetime.fromtimestamp(row[2], datetime.UTC).year for row in rows]

    assert parse_years(1706708700, 1706708700000, 1706708700000000) == [2024] * 3
    assert parse_years(20240501, 19991231) == [2024, 1999]
    assert parse_years("12/31/99", "1/2/03") == [1999, 2003]
    with pytest.raises(KithrecError, match="day or the month first"):
        parse_years("02/04/2024")


def test_hidden_sheet_is_skipped(read_rows):
    content = io.BytesIO()
    with xlsxwriter.Workbook(content) as workbook:
        for user in ("old", "new"):
            sheet = workbook.add_worksheet()
            sheet.write_row(0, 0, ["user", "item"])
            sheet.write_row(1, 0, [user, "a"])
        sheet.activate()
        workbook.worksheets()[0].hide()
    assert read_rows(content.getvalue()) == [("new", "a")]


def test_partition_key_supplies_required_column(tmp_path):
    for item in "ab":
        (tmp_path / f"item={item}").mkdir()
        pl.DataFrame({"user": ["u"]}).write_parquet(tmp_path / f"item={item}" / "part-0.parquet")
    assert read_table(tmp_path, schemas.RATINGS).rows.drop("line").rows() == [
        ("u", "a"),
        ("u", "b"),
    ]


def test_comments_above_single_column_are_skipped(read_rows):
    assert read_rows("# Exported: today\nSource: shop\nuser\nana\n", schemas.USERS) == [("ana",)]
    assert len(read_rows("ana\nben\nperson\ncleo\n", schemas.USERS)) == 4


def test_possible_header_row_adds_note(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "a.csv").write_text("qui;quoi\nana;Alien\n")
    [note] = kithrec.Dataset.load("~/a.csv").notes
    assert "'qui', 'quoi' is data" in note


def test_user_named_total_is_retained(read_rows):
    assert read_rows(CLEAN_CSV + "Total,a,3\n") == [*EXPECTED_ROWS, ("Total", "a", 3)]


def test_counts_with_thousands_separators(read_rows):
    assert read_rows('user,item,plays\na,b,"13,883"\na,c,7\n') == [("a", "b", 13883), ("a", "c", 7)]


@given(
    st.lists(
        st.sampled_from([*',;\t| "\n\r:a1.#{', "user", "item", "rating", "\x00", "é", "::"]),
        max_size=40,
    )
)
def test_fuzzed_text_loads_or_raises_one_line_error(tmp_path_factory, pieces):
    path = tmp_path_factory.getbasetemp() / "fuzzed.csv"
    path.write_text("".join(pieces), encoding="utf-8")
    try:
        data = kithrec.Dataset.load(path)
    except KithrecError as error:
        message = str(error)
    else:
        message = repr(data)
    assert "\n" not in message


def test_published_data_sets_load_unmodified(real_data_directory):
    directory = real_data_directory / "as-published"
    filmtrust = kithrec.Dataset.load(
        directory / "filmtrust-ratings.txt", links=directory / "filmtrust-trust.txt"
    )
    assert (
        filmtrust.row_count,
        len(filmtrust.links.columns),
        filmtrust.scale.low,
        filmtrust.scale.high,
    ) == (
        35494,
        1853,
        0.5,
        4,
    )
    lastfm = kithrec.Dataset.load(
        directory / "lastfm-user_artists-head.dat",
        links=directory / "lastfm-user_friends-head.dat",
        items=directory / "lastfm-artists-head.dat",
    )
    assert lastfm.scale.feedback == "counts"
    assert '"Weird Al" Yankovic' in lastfm.catalogue.titles
    assert read_table(directory / "epinions-trust-head.txt", schemas.LINKS).rows.row(0)[:3] == (
        "22605",
        "42915",
        1,
    )


def test_chunked_parsing_preserves_line_numbers(tmp_path, monkeypatch):
    path = tmp_path / "ratings.csv"
    path.write_text("user,item,rating\n" + "ana,a,5\n\nben,b,3\n" * 400 + "cleo,c,4,1\n")
    monkeypatch.setattr("kithrec.io.delimited.CHUNK_CHARACTERS", 50)
    with pytest.raises(KithrecError, match="line 1202: more cells"):
        kithrec.Dataset.load(path)
